{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "convoy.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "convoy.selector" (list . "") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # On every port, as Ray and NCCL choose theirs at random.
    - from:
        - podSelector:
            matchLabels: {{- include "convoy.selector" (list . "") | nindent 14 }}
    {{- with $policy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: metrics}]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "convoy.metadata" (list . "dashboard") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "convoy.selector" (list . "dashboard") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8400}]
      {{- with $policy.dashboardFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- with $policy.rayJobsFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "convoy.metadata" (list $ "head") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "convoy.selector" (list $ "head") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8265}]
      from: {{ toJson . }}
{{- end }}
{{- end }}
