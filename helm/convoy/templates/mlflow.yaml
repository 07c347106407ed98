{{- $store := printf "postgresql+psycopg://%s" (include "convoy.database" .) }}
{{- /* MLflow compares the whole Host header, port and all. */}}
{{- $hosts := printf "%s,localhost,127.0.0.1," (include "convoy.hosts" (list . "mlflow")) | replace "," ":*," | trimSuffix "," }}
{{- $own := dict "MLFLOW_BACKEND_STORE_URI" $store "PGOPTIONS" "-c search_path=mlflow" "MLFLOW_SERVER_ALLOWED_HOSTS" $hosts "MLFLOW_SERVER_ENABLE_JOB_EXECUTION" "false" "MLFLOW_DISABLE_TELEMETRY" "true" "MLFLOW_MODEL_CATALOG_URI" "" }}
{{- $environment := include "convoy.environment" (dict "chart" . "uses" (list "mlflow" "database") "own" $own) }}
{{ include "convoy.service" (list . "mlflow" 5000) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "convoy.metadata" (list . "mlflow") | nindent 2 }}
spec:
  # Its tables are migrated while no server uses them. No run waits for MLflow.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "convoy.selector" (list . "mlflow") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convoy.selector" (list . "mlflow") | nindent 8 }}
    spec:
      {{- include "convoy.pod" (dict "chart" .) | nindent 6 }}
      initContainers:
        - name: migrate
          {{- include "convoy.image" (list . "cpu") | nindent 10 }}
          command:
            - bash
            - -euc
            # MLflow makes its tables only where it sees no others.
            - |
              python -c "import os, psycopg; psycopg.connect(os.environ['DATABASE_URL'], autocommit=True).execute('CREATE SCHEMA IF NOT EXISTS mlflow')"
              exec mlflow db upgrade "$MLFLOW_BACKEND_STORE_URI"
          {{- $environment | nindent 10 }}
          resources: {{ toJson .Values.mlflow.resources }}
          volumeMounts: {{- include "convoy.mounts" . | nindent 12 }}
      containers:
        - name: mlflow
          {{- include "convoy.image" (list . "cpu") | nindent 10 }}
          command: [mlflow, server, --app-name=convoy, --host=0.0.0.0, --port=5000, --workers=1, --static-prefix=/mlflow]
          args: [--artifacts-destination, $(CONVOY_STORAGE)/mlflow-artifacts, --uvicorn-opts=--no-access-log]
          {{- $environment | nindent 10 }}
          ports:
            - {name: http, containerPort: 5000}
          {{- include "convoy.probes" "httpGet: {path: /mlflow/health, port: 5000, httpHeaders: [{name: Host, value: 'localhost:5000'}]}" | nindent 10 }}
          resources: {{ toJson .Values.mlflow.resources }}
          volumeMounts: {{- include "convoy.mounts" . | nindent 12 }}
      volumes: {{- include "convoy.volumes" . | nindent 8 }}
