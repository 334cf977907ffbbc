global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: replayring
    basic_auth:
      username: prometheus
      password_file: /run/token/token
    static_configs:
      - targets: ["server:7374"]
