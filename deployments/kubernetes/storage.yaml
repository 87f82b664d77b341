apiVersion: v1
kind: ConfigMap
metadata: {name: stackelberg}
data:
  STACKELBERG_HOME: s3://stackelberg/home
  MLFLOW_TRACKING_URI: http://mlflow:5000
  PREFECT_API_URL: http://prefect:4200/api
  HF_HOME: /models
---
# Downloaded weights, shared so that a new pod starts quickly. All results are in the bucket and in MLflow.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: stackelberg-models}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 50Gi}}
