{{- define "convoy.packPod" -}}
{{- $pack := .Values.pack }}
{{- $onS3 := eq .Values.storage.kind "s3" -}}
{{ include "convoy.pod" (dict "chart" .) }}
containers:
  - name: pack
    {{- include "convoy.image" (list . "cpu") | nindent 4 }}
    command:
      - bash
      - -euc
      # After an upgrade the Job runs again, and finds the set there.
      - |
        convoy data show "$DEST" 2> /dev/null && exit
        {{- if $onS3 }}
        convoy data show /scratch/set 2> /dev/null || convoy data pack "$0" /scratch/set "$@"
        convoy data copy /scratch/set "$DEST"
        {{- else }}
        convoy data pack "$0" "$DEST" "$@"
        {{- end }}
    args:
      {{- range prepend $pack.options $pack.source }}
      - {{ include "convoy.literal" . }}
      {{- end }}
    {{- /* Its own record stays in the pod, so it waits for no other service and cannot be taken for lost. */}}
    {{- $own := dict "DEST" (printf "%s/data/%s" (include "convoy.storage" .) $pack.name) "CONVOY_STORAGE" "" "CONVOY_CLUSTER" "" }}
    {{- include "convoy.environment" (dict "chart" . "uses" list "own" $own) | nindent 4 }}
    resources: {{ merge (ternary (dict "requests" (dict "ephemeral-storage" $pack.scratch)) dict $onS3) $pack.resources | toJson }}
    volumeMounts:
      {{- include "convoy.mounts" . | nindent 6 }}
      - {name: scratch, mountPath: /scratch}
volumes:
  {{- include "convoy.volumes" . | nindent 2 }}
  - {name: scratch, emptyDir: {}}
{{- end }}
{{- if .Values.pack.enabled }}
{{ include "convoy.job" (list . "pack" (include "convoy.packPod" .)) }}
{{- end }}
