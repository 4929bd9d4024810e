global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - relay.rules.yml

scrape_configs:
  # RelayDown looks for this job's name.
  - job_name: relay
    static_configs:
      # If metrics_listen is set, use that address. For a main address with TLS, add `scheme: https`.
      - targets: ["127.0.0.1:8765"]
