global:
  scrape_interval: 5s
scrape_configs:
  - job_name: wayra
    static_configs:
      - targets: ["server:8002"]
