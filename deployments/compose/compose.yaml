# Set SERVER_TOKEN, PREFECT_PASSWORD, MLFLOW_PASSWORD, S3_SECRET and GRAFANA_PASSWORD, and SPECS to the folder that
# holds spec.yaml and its data. Ports are published on loopback alone.
name: stackelberg

x-image: &image
  image: stackelberg:0.1.0
  build: {context: ../.., dockerfile: deployments/Dockerfile}
  init: true
  restart: unless-stopped

x-s3: &s3
  AWS_ACCESS_KEY_ID: stackelberg
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}

x-mlflow: &mlflow
  MLFLOW_TRACKING_USERNAME: stackelberg
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}

x-environment: &environment
  <<: [*s3, *mlflow]
  AWS_ENDPOINT_URL: http://s3:8333
  STACKELBERG_HOME: s3://stackelberg/home
  STACKELBERG_REDIS_URL: redis://redis:6379/0
  MLFLOW_TRACKING_URI: http://mlflow:5000
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: stackelberg:${PREFECT_PASSWORD:?}

x-client: &client
  <<: *image
  volumes: [state:/state, "${SPECS:?}:/specs:ro"]
  depends_on:
    prefect: {condition: service_healthy}
    mlflow: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  server:
    <<: *client
    command: [stackelberg, serve, --host, 0.0.0.0, --spec, /specs/spec.yaml]
    environment:
      <<: *environment
      STACKELBERG_SERVER_TOKEN: ${SERVER_TOKEN:?}
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 70s

  worker:
    <<: *client
    command:
      - sh
      - -c
      - stackelberg deploy /specs/spec.yaml && exec prefect worker start --pool stackelberg --install-policy never
    environment: *environment

  prefect:
    <<: *image
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: stackelberg:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_UI_API_URL: /api
    volumes: [prefect:/state]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:4200/api/health')"]
      start_period: 2m

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --workers=1
      - --app-name=stackelberg
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --backend-store-uri=sqlite:////state/mlflow.db
      - --artifacts-destination=/state/artifacts
    environment:
      <<: *mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [mlflow:/state]
    ports: ["127.0.0.1:5001:5000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:5000/health')"]
      start_period: 2m

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -master.telemetry=false]
    environment: *s3
    volumes: [s3:/data]
    restart: unless-stopped

  bucket:
    <<: *image
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('stackelberg', exist_ok=True)"]
    environment: *environment
    depends_on: [s3]
    restart: on-failure

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --maxmemory, 1gb, --maxmemory-policy, allkeys-lru, --save, ""]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [server_token]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/stackelberg.yml:ro
      - ./grafana/dashboard.json:/dashboards/stackelberg.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

secrets:
  server_token: {environment: SERVER_TOKEN}

volumes: {state: {}, prefect: {}, mlflow: {}, s3: {}, prometheus: {}}
