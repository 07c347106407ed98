{{- /* Neither has a role. KubeRay binds one to the head's, for the autoscaler, which alone gets its token. */ -}}
{{- range list "" "head" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "convoy.metadata" (list $ .) | nindent 2 }}
  annotations: {{ toJson $.Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
