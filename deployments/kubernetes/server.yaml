apiVersion: apps/v1
kind: Deployment
metadata: {name: stackelberg-server}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: stackelberg-server}}
  template:
    metadata: {labels: {app: stackelberg-server}}
    spec:
      terminationGracePeriodSeconds: 70 # the pause below, and up to 50 s of draining
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: server
          image: stackelberg
          args: [stackelberg, serve, --host, 0.0.0.0]
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{configMapRef: {name: stackelberg}}, {secretRef: {name: stackelberg}}]
          env: [{name: OMP_NUM_THREADS, value: "2"}] # or torch starts a thread for each core of the node
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 6Gi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /ready, port: http}, timeoutSeconds: 5}
          # The ingress needs a moment to stop sending here.
          lifecycle: {preStop: {sleep: {seconds: 10}}}
          volumeMounts: [{name: models, mountPath: /models}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: stackelberg-models}}]
---
apiVersion: v1
kind: Service
metadata: {name: stackelberg-server}
spec:
  selector: {app: stackelberg-server}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: stackelberg-server}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: stackelberg-server}}
