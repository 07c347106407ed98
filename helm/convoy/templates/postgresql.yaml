{{- $postgresql := .Values.postgresql }}
{{- if not $postgresql.external.host }}
{{ include "convoy.service" (list . "postgresql" 5432) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "convoy.metadata" (list . "postgresql") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $postgresql.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $postgresql.size }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "convoy.metadata" (list . "postgresql") | nindent 2 }}
spec:
  serviceName: {{ include "convoy.name" . }}-postgresql
  selector:
    matchLabels: {{- include "convoy.selector" (list . "postgresql") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convoy.selector" (list . "postgresql") | nindent 8 }}
    spec:
      {{- include "convoy.pod" (dict "chart" . "user" 999) | nindent 6 }}
      terminationGracePeriodSeconds: 120
      containers:
        - name: postgresql
          image: {{ quote $postgresql.image }}
          securityContext: {{- include "convoy.confined" . | nindent 12 }}
          command:
            - bash
            - -euc
            # A first start that is cut short leaves no half-made database. A volume's group rights would be refused.
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb "$PGDATA.new" --username=convoy --encoding=UTF8 --locale=C.UTF-8 --auth=scram-sha-256 --pwfile=<(printenv PGPASSWORD)
                echo "host all all all scram-sha-256" >> "$PGDATA.new/pg_hba.conf"
                echo "CREATE DATABASE convoy" | postgres --single -D "$PGDATA.new" postgres
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              exec postgres -h "$LISTEN" -k "" -c max_connections=500
          env:
            - {name: PGDATA, value: /database/data}
            - {name: LISTEN, value: "*"}
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGPORT, value: "5432"}
            - {name: PGUSER, value: convoy}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "convoy.secret" . | quote }}, key: database_password}
          ports:
            - {name: postgresql, containerPort: 5432}
          {{- include "convoy.probes" "exec: {command: [pg_isready]}" | nindent 10 }}
          resources: {{ toJson $postgresql.resources }}
          volumeMounts:
            - {name: database, mountPath: /database}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: database
          persistentVolumeClaim: {claimName: {{ include "convoy.name" . }}-postgresql}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
{{- end }}
