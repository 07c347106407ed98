# Adds Prometheus, and Grafana at http://localhost:3000 with the user admin.
#   GRAFANA_PASSWORD=... docker compose -f infra/compose.yaml -f infra/compose.monitoring.yaml up -d
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Choose a password for Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped
volumes:
  prometheus:
  grafana:
