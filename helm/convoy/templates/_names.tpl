{{- define "convoy.name" -}}
{{ ternary .Release.Name (printf "%s-convoy" .Release.Name) (contains "convoy" .Release.Name) }}
{{- end }}

{{- define "convoy.secret" -}}
{{ .Values.existingSecret | default (printf "%s-keys" (include "convoy.name" .)) }}
{{- end }}

{{- define "convoy.head" -}}
{{ include "convoy.name" . }}-head-svc
{{- end }}

{{- define "convoy.url" -}}
{{ .Values.dashboard.url | trimSuffix "/" | default (ternary (printf "https://%s" .Values.ingress.host) "http://localhost:8400" .Values.ingress.enabled) }}
{{- end }}

{{- define "convoy.storage" -}}
{{- $s3 := .Values.storage.s3 -}}
{{ ternary (printf "s3://%s/%s" $s3.bucket (trimAll "/" $s3.prefix) | trimSuffix "/") "/convoy" (eq .Values.storage.kind "s3") }}
{{- end }}

{{/* Takes the chart and a component. Gives every name by which a pod may call that service. */}}
{{- define "convoy.hosts" -}}
{{- $chart := first . }}
{{- $service := printf "%s-%s" (include "convoy.name" $chart) (last .) }}
{{- $full := printf "%s.%s" $service $chart.Release.Namespace -}}
{{ $service }},{{ $full }},{{ $full }}.svc,{{ $full }}.svc.cluster.local
{{- end }}

{{/* Takes the chart and a component, or "" for all. */}}
{{- define "convoy.selector" -}}
app.kubernetes.io/name: convoy
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes the chart and a component, which also ends the object's name. */}}
{{- define "convoy.metadata" -}}
name: {{ include "convoy.name" (first .) }}{{ with last . }}-{{ . }}{{ end }}
labels: {{- include "convoy.selector" . | nindent 2 }}
{{- end }}

{{- define "convoy.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" . | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[MGT]i$" .)) }}
{{- end }}

{{/* The groups, each with the defaults that it does not replace, as YAML. */}}
{{- define "convoy.workerGroups" -}}
{{- $groups := dict }}
{{- range $name, $own := .Values.ray.workerGroups | default (dict "gpu" dict) }}
{{- $group := deepCopy $.Values.ray.workerDefaults }}
{{- range $key, $value := $own }}{{ $_ := set $group $key $value }}{{ end }}
{{- $_ := set $groups $name $group }}
{{- end }}
{{- toYaml $groups }}
{{- end }}
