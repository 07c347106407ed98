{{- /* What the schema cannot say. */ -}}
{{- $storage := .Values.storage }}
{{- $name := include "convoy.name" . }}
{{- /* KubeRay shortens a longer name, and the head's service would not be where the other pods look. */}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,39}$" $name) }}
{{- fail (printf "The name %s must begin with a letter, and have no dot and 40 characters at most. Rename the release." $name) }}
{{- end }}
{{- if and (eq $storage.kind "s3") (not $storage.s3.bucket) }}
{{- fail "There is no storage that all nodes share: storage.kind is s3, but storage.s3.bucket is empty." }}
{{- end }}
{{- if and (eq $storage.kind "volume") $storage.s3.bucket }}
{{- fail "storage.s3.bucket would be ignored. Set storage.kind=s3 to use it." }}
{{- end }}
{{- if and (eq $storage.kind "volume") (not .Values.singleNode) }}
{{- $claim := and $storage.volume.existingClaim (lookup "v1" "PersistentVolumeClaim" .Release.Namespace $storage.volume.existingClaim) }}
{{- if not (has "ReadWriteMany" (dig "spec" "accessModes" (list $storage.volume.accessMode) ($claim | default dict))) }}
{{- fail "There is no storage that all nodes share: only one node can mount this volume. Use a ReadWriteMany volume, storage.kind=s3, or singleNode=true." }}
{{- end }}
{{- end }}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) }}
{{- fail "ingress.host is needed with ingress.enabled." }}
{{- end }}
{{- with .Values.postgresql.external }}
{{- if and .host (not .passwordSecret) }}
{{- fail "postgresql.external.passwordSecret is needed with postgresql.external.host." }}
{{- end }}
{{- if and (hasPrefix "verify" .sslMode) (not .caSecret) }}
{{- fail "postgresql.external.caSecret is needed to verify the database." }}
{{- end }}
{{- end }}
{{- if and .Values.pack.enabled (not (hasKey .Values.dataVolumes (regexReplaceAll "^/data/([^/]+).*" .Values.pack.source "${1}") | and (hasPrefix "/data/" .Values.pack.source))) }}
{{- fail "pack.source must be /data/NAME or lie in it, for a NAME in dataVolumes." }}
{{- end }}
{{- range $name, $group := include "convoy.workerGroups" . | fromYaml }}
{{- $shared := include "convoy.mebibytes" $group.sharedMemory | atoi }}
{{- if gt (int $group.minReplicas) (int $group.maxReplicas) }}
{{- fail (printf "The worker group %s has more minReplicas than maxReplicas." $name) }}
{{- end }}
{{- if or (lt $shared 512) (gt (mul 2 $shared) (include "convoy.mebibytes" $group.memory | atoi)) }}
{{- fail (printf "The sharedMemory of the worker group %s must lie between 512Mi and half of its memory, which it counts towards." $name) }}
{{- end }}
{{- end }}
