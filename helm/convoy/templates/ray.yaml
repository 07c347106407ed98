{{- $name := include "convoy.name" . }}
{{- $autoscaling := .Values.ray.autoscaling }}
{{- $address := printf "%s:6379" (include "convoy.head" .) }}
{{- $probes := include "convoy.probes" "httpGet: {path: /api/healthz, port: 52365}" }}
{{- /* Ray asks the cloud providers' metadata addresses where it is, unless that file is in its home. */}}
{{- $start := "echo {} > ~/ray_bootstrap_config.yaml; ulimit -n hard; exec ray start --block --dashboard-agent-listen-port=52365 --metrics-export-port=8080" }}
{{- /* An upgrade keeps the workers that the autoscaler has asked for. */}}
{{- $replicas := dict }}
{{- if .Capabilities.APIVersions.Has "ray.io/v1" }}
{{- range dig "spec" "workerGroupSpecs" list (lookup "ray.io/v1" "RayCluster" .Release.Namespace $name) }}
{{- $_ := set $replicas .groupName .replicas }}
{{- end }}
{{- end }}
apiVersion: ray.io/v1
kind: RayCluster
metadata: {{- include "convoy.metadata" (list . "") | nindent 2 }}
spec:
  rayVersion: {{ quote .Chart.Annotations.rayVersion }}
  # Otherwise the pods would stay on the old image.
  upgradeStrategy: {type: Recreate}
  authOptions: {mode: token, secretName: {{ include "convoy.secret" . | quote }}}
  enableInTreeAutoscaling: {{ $autoscaling.enabled }}
  {{- if $autoscaling.enabled }}
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: {{ $autoscaling.idleSeconds }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    securityContext: {{- include "convoy.confined" . | nindent 6 }}
    env:
      - {name: HOME, value: /tmp}
    resources:
      requests: {cpu: 100m, memory: 512Mi}
      limits: {memory: 1Gi}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template:
      metadata:
        labels: {{- include "convoy.selector" (list . "head") | nindent 10 }}
        annotations: {{ toJson .Values.ray.head.annotations }}
      spec:
        {{- include "convoy.pod" (dict "chart" . "account" "head") | nindent 8 }}
        restartPolicy: Never
        terminationGracePeriodSeconds: 60
        containers:
          - name: ray
            {{- include "convoy.image" (list . "cpu") | nindent 12 }}
            command: [bash, -c]
            args:
              - >-
                {{ $start }} --head --port=6379 --dashboard-host=0.0.0.0 --dashboard-port=8265
                --num-cpus=0 --num-gpus=0 --object-store-memory=268435456{{ if $autoscaling.enabled }} --no-monitor{{ end }}
            {{- /* Without the wait, `ray job stop` would kill a run 3 seconds into its last checkpoint. */}}
            {{- $own := dict "RAY_ADDRESS" "127.0.0.1:6379" "RAY_JOB_STOP_WAIT_TIME_S" "300" }}
            {{- include "convoy.environment" (dict "chart" . "uses" (list "ray" "mlflow" "database") "own" $own) | nindent 12 }}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
            {{- $probes | nindent 12 }}
            resources:
              requests: {cpu: {{ .Values.ray.head.cpus | quote }}, memory: {{ .Values.ray.head.memory }}}
              limits: {memory: {{ .Values.ray.head.memory }}}
            volumeMounts:
              {{- include "convoy.mounts" . | nindent 14 }}
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:
          {{- include "convoy.volumes" . | nindent 10 }}
          - name: shared-memory
            emptyDir: {medium: Memory, sizeLimit: 512Mi}
          {{- if $autoscaling.enabled }}
          # For the autoscaler alone. Jobs run in the other container, and must not act on Kubernetes.
          - name: account
            projected:
              sources:
                - serviceAccountToken: {path: token, expirationSeconds: 86400}
                - configMap:
                    name: kube-root-ca.crt
                    items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
  workerGroupSpecs:
    {{- range $groupName, $group := include "convoy.workerGroups" . | fromYaml }}
    {{- $least := int (ternary $group.minReplicas $group.maxReplicas $autoscaling.enabled) }}
    {{- $cache := ternary (include "convoy.mebibytes" $group.shardCache | atoi) 0 (or (eq $.Values.storage.kind "s3") (not (empty $.Values.dataRoots))) }}
    {{- $tolerations := $group.tolerations }}
    {{- if $group.gpus }}{{ $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists") }}{{ end }}
    {{- if $group.spot }}
    {{- range list "cloud.google.com/gke-spot" "kubernetes.azure.com/scalesetpriority" "karpenter.sh/capacity-type" }}
    {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
    {{- end }}
    {{- end }}
    - groupName: {{ quote $groupName }}
      replicas: {{ max $least (min (get $replicas $groupName | int) $group.maxReplicas) }}
      minReplicas: {{ $least }}
      maxReplicas: {{ int $group.maxReplicas }}
      rayStartParams: {num-cpus: {{ int $group.cpus | quote }}, num-gpus: {{ int $group.gpus | quote }}}
      template:
        metadata:
          labels: {{- include "convoy.selector" (list $ "worker") | nindent 12 }}
          annotations: {{ toJson $group.annotations }}
        spec:
          {{- include "convoy.pod" (dict "chart" $ "nodeSelector" $group.nodeSelector "tolerations" $tolerations) | nindent 10 }}
          {{- with $group.runtimeClassName }}
          runtimeClassName: {{ quote . }}
          {{- end }}
          restartPolicy: Never
          terminationGracePeriodSeconds: {{ int $group.graceSeconds }}
          containers:
            - name: ray
              {{- include "convoy.image" (list $ (ternary "cpu" "cuda" (empty $group.gpus))) | nindent 14 }}
              command: [bash, -c]
              args:
                - >-
                  {{ $start }} --address={{ $address }} --num-cpus={{ int $group.cpus }} --num-gpus={{ int $group.gpus }}
                  --object-store-memory={{ include "convoy.mebibytes" $group.sharedMemory | mul 262144 }}
              {{- /* Mebibytes read as megabytes leave a twentieth of the volume free. A full one would evict the pod. */}}
              {{- $own := dict "RAY_ADDRESS" $address "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S" (sub $group.graceSeconds 10) "CONVOY_SHARD_CACHE" "/cache" "CONVOY_SHARD_CACHE_GB" (divf $cache 1000) }}
              {{- if $group.gpus }}{{ $_ := merge $own $group.nccl }}{{ end }}
              {{- include "convoy.environment" (dict "chart" $ "uses" (list "ray") "own" $own "users" $group.env) | nindent 14 }}
              ports:
                - {name: metrics, containerPort: 8080}
              {{- $probes | nindent 14 }}
              {{- $limits := merge (dict "memory" $group.memory) $group.otherResources (ternary dict (dict "nvidia.com/gpu" $group.gpus) (empty $group.gpus)) }}
              resources:
                requests: {{ merge (dict "cpu" $group.cpus "ephemeral-storage" (printf "%dMi" (add $cache 4096))) $limits | toJson }}
                limits: {{ toJson $limits }}
              volumeMounts:
                {{- include "convoy.mounts" $ | nindent 16 }}
                - {name: shared-memory, mountPath: /dev/shm}
                - {name: cache, mountPath: /cache}
          volumes:
            {{- include "convoy.volumes" $ | nindent 12 }}
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: {{ $group.sharedMemory }}}
            - name: cache
              emptyDir: {sizeLimit: {{ max 1 $cache }}Mi}
    {{- end }}
