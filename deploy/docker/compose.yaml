# The relay with Prometheus and Grafana, each published on loopback only. See docs/howto/operating.md.
name: relay

services:
  relay:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    restart: unless-stopped
    ports: ["127.0.0.1:8765:8765"]
    volumes: ["relay:/var/lib/relay"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/relay.rules.yml:/etc/prometheus/relay.rules.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana admin}
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/relay.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/relay.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  relay:
  prometheus:
  grafana:
