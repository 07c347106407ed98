{{- $roots := .Values.dataRoots }}
{{- range $name, $_ := .Values.dataVolumes }}{{ $roots = append $roots (printf "/data/%s" $name) }}{{ end }}
{{- $own := dict "CONVOY_URL" (include "convoy.url" .) "CONVOY_DATA_ROOTS" (join "," $roots) "CONVOY_OTHER_HOSTS" (include "convoy.hosts" (list . "dashboard")) "CONVOY_MLFLOW_URL" "/mlflow" "CONVOY_RAY_URL" "http://localhost:8265" }}
{{- $environment := include "convoy.environment" (dict "chart" . "uses" (list "ray" "mlflow" "database" "django") "own" $own) }}
{{ include "convoy.service" (list . "dashboard" 8400) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "convoy.metadata" (list . "dashboard") | nindent 2 }}
spec:
  replicas: {{ .Values.dashboard.replicas }}
  # The old pods serve until a new one has migrated the database and answers.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "convoy.selector" (list . "dashboard") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convoy.selector" (list . "dashboard") | nindent 8 }}
      annotations: {kubectl.kubernetes.io/default-container: dashboard}
    spec:
      {{- include "convoy.pod" (dict "chart" .) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "convoy.selector" (list . "dashboard") | nindent 14 }}
      initContainers:
        - name: migrate
          {{- include "convoy.image" (list . "cpu") | nindent 10 }}
          command: [python, -m, convoy_dashboard, prepare]
          {{- $environment | nindent 10 }}
          resources: {{ toJson .Values.dashboard.resources }}
          volumeMounts: {{- include "convoy.mounts" . | nindent 12 }}
      containers:
        - name: dashboard
          {{- include "convoy.image" (list . "cpu") | nindent 10 }}
          command: [python, -m, convoy_dashboard, serve, --host=0.0.0.0, --port=8400]
          {{- $environment | nindent 10 }}
          ports:
            - {name: http, containerPort: 8400}
          {{- include "convoy.probes" "httpGet: {path: /healthz, port: 8400}" | nindent 10 }}
          # An ingress goes on sending requests for a moment.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.dashboard.resources }}
          volumeMounts: {{- include "convoy.mounts" . | nindent 12 }}
      volumes: {{- include "convoy.volumes" . | nindent 8 }}
{{- if gt (int .Values.dashboard.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "convoy.metadata" (list . "dashboard") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "convoy.selector" (list . "dashboard") | nindent 6 }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "convoy.metadata" (list . "dashboard") | nindent 2 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      secretName: {{ $ingress.tlsSecret | default (printf "%s-tls" (include "convoy.name" .)) | quote }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "convoy.name" . }}-dashboard
                port: {number: 8400}
{{- end }}
