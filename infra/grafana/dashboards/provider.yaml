apiVersion: 1
providers:
  - name: Convoy
    options: {path: /etc/grafana/provisioning/dashboards}
