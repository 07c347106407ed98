apiVersion: apps/v1
kind: Deployment
metadata: {{- include "convoy.metadata" (list . "supervisor") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "convoy.selector" (list . "supervisor") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convoy.selector" (list . "supervisor") | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9400"}
    spec:
      {{- include "convoy.pod" (dict "chart" .) | nindent 6 }}
      containers:
        - name: supervisor
          {{- include "convoy.image" (list . "cpu") | nindent 10 }}
          command: [convoy, supervisor]
          {{- include "convoy.environment" (dict "chart" . "uses" (list "ray" "mlflow" "database") "own" (dict "CONVOY_URL" (include "convoy.url" .) "CONVOY_METRICS_ADDRESS" "0.0.0.0:9400")) | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 9400}
          {{- include "convoy.probes" "tcpSocket: {port: 9400}" | nindent 10 }}
          resources: {{ toJson .Values.supervisor.resources }}
          volumeMounts: {{- include "convoy.mounts" . | nindent 12 }}
      volumes: {{- include "convoy.volumes" . | nindent 8 }}
{{- if .Values.monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "convoy.name" . }}
  labels: {{ merge (include "convoy.selector" (list . "") | fromYaml) .Values.monitoring.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "convoy.selector" (list . "") | nindent 6 }}
  # The supervisor's, and each Ray node's own.
  podMetricsEndpoints:
    - port: metrics
{{- end }}
