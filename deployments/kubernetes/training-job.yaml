# Apply this one on its own, with your image. A pod that replaces a lost one resumes from the checkpoint in the bucket.
apiVersion: batch/v1
kind: Job
metadata: {name: stackelberg-train}
spec:
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: train
          image: stackelberg:0.1.0
          args: [torchrun, --standalone, --nproc-per-node=gpu, -m, stackelberg_app, train, "s3://stackelberg/connect_four.yaml"]
          envFrom: [{configMapRef: {name: stackelberg}}, {secretRef: {name: stackelberg}}]
          resources: {requests: {cpu: "4", memory: 16Gi}, limits: {nvidia.com/gpu: 2}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
      volumes: [{name: shared-memory, emptyDir: {medium: Memory}}] # NCCL needs more than a pod's 64 MiB
