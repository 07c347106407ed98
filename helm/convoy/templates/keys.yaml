{{- define "convoy.keysPod" -}}
{{ include "convoy.pod" (dict "chart" . "account" "keys") }}
containers:
  - name: keys
    {{- include "convoy.image" (list . "cpu") | nindent 4 }}
    command: [python, -m, convoy_platform.services.kubernetes_secret]
    args: [{{ include "convoy.secret" . }}, /var/run/secrets/kubernetes.io/serviceaccount]
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 256Mi}
{{- end }}
{{- if not .Values.existingSecret }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "convoy.metadata" (list . "keys") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "convoy.metadata" (list . "keys") | nindent 2 }}
rules:
  # It can neither read a Secret nor change one.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "convoy.metadata" (list . "keys") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "convoy.name" . }}-keys}
subjects:
  - {kind: ServiceAccount, name: {{ include "convoy.name" . }}-keys, namespace: {{ quote .Release.Namespace }}}
---
{{ include "convoy.job" (list . "keys" (include "convoy.keysPod" .)) }}
{{- end }}
