# Scrapes the metrics page of `stackelberg ui`.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: stackelberg
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9464"]
