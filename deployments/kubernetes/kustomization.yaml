# Point `images` and the settings at your own, and create the secret first:
#   kubectl create secret generic stackelberg --from-env-file=secrets.env
# It holds STACKELBERG_SERVER_TOKEN, PREFECT_API_AUTH_STRING, the AWS keys and any provider's key.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [storage.yaml, server.yaml, ingress.yaml, gpu-workers.yaml]
images:
  - {name: stackelberg, newTag: 0.1.0}
