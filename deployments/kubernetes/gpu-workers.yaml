# Prefect workers for the gpu queue, which `stackelberg deploy` creates. Each has one GPU and takes one run at a time.
apiVersion: apps/v1
kind: Deployment
metadata: {name: stackelberg-gpu-worker}
spec:
  replicas: 2
  selector: {matchLabels: {app: stackelberg-gpu-worker}}
  template:
    metadata: {labels: {app: stackelberg-gpu-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: stackelberg
          args: [prefect, worker, start, --pool=stackelberg, --work-queue=gpu, --limit=1, --install-policy=never]
          envFrom: [{configMapRef: {name: stackelberg}}, {secretRef: {name: stackelberg}}]
          resources: {requests: {cpu: "4", memory: 24Gi}, limits: {nvidia.com/gpu: 1}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: models, mountPath: /models}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: stackelberg-models}}]
