# The server also shows the runs' metrics, since it shares a volume with the worker.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: stackelberg
    scrape_interval: 15s
    authorization: {credentials_file: /run/secrets/server_token}
    static_configs:
      - targets: ["server:8000"]
