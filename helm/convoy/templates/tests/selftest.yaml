apiVersion: v1
kind: Pod
metadata:
  {{- include "convoy.metadata" (list . "selftest") | nindent 2 }}
  annotations: {helm.sh/hook: test}
spec:
  {{- include "convoy.pod" (dict "chart" .) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: selftest
      {{- include "convoy.image" (list . "cpu") | nindent 6 }}
      command: [convoy, selftest]
      {{- include "convoy.environment" (dict "chart" . "uses" (list "ray" "mlflow" "database")) | nindent 6 }}
      resources:
        requests: {cpu: 100m, memory: 1Gi}
        limits: {memory: 2Gi}
      volumeMounts: {{- include "convoy.mounts" . | nindent 8 }}
  volumes: {{- include "convoy.volumes" . | nindent 4 }}
