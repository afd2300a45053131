{{- $name := include "pgbaton.name" . }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "pgbaton.metadata" (list . "-test" "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    # Kept until the next test, for `helm test --logs`.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "pgbaton.pod" (list . .Values) | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 120
  containers:
    - name: test
      {{- include "pgbaton.container" .Values.image | nindent 6 }}
      command: [sh, -euc]
      args:
        - |
          IFS= read -r PGPASSWORD </etc/pgbaton/auth/superuser-password || [ -n "$PGPASSWORD" ]
          export PGPASSWORD
          expect() { # CLAIM HOST QUERY
            for try in 1 2 3 4 5 6 7 8 9 10; do
              if [ "$(psql -XAtq -h "$2" -c "$3")" = t ]; then echo "ok: $1" && return; fi
              sleep 1
            done
            echo "FAILED: $1" && exit 1
          }
          expect "the read-write Service commits" {{ $name }}-rw "select pg_logical_emit_message(true, 'pgbaton', 'helm test') is not null"
          {{- if gt (int .Values.replicas) 1 }}
          expect "every standby streams" {{ $name }}-rw "select count(*) = {{ sub .Values.replicas 1 }} from pg_stat_replication
            where state = 'streaming' and application_name ~ '^{{ $name }}-[0-9]'"
          position=$(psql -XAtq -h {{ $name }}-rw -c "select pg_current_wal_flush_lsn()")
          expect "the read-only Service has a standby with that commit" {{ $name }}-ro "select pg_is_in_recovery() and pg_last_wal_replay_lsn() >= '$position'"
          {{- end }}
      env:
        - {name: PGUSER, value: postgres}
        - {name: PGDATABASE, value: postgres}
        - {name: PGCONNECT_TIMEOUT, value: "5"}
        {{- if .Values.tls.enabled }}
        - {name: PGSSLMODE, value: verify-ca}
        - {name: PGSSLROOTCERT, value: /etc/pgbaton/tls/ca.crt}
        {{- end }}
      {{- include "pgbaton.stepResources" . | nindent 6 }}
      volumeMounts:
        - {name: auth, mountPath: /etc/pgbaton/auth, readOnly: true}
        {{- if .Values.tls.enabled }}
        - {name: tls, mountPath: /etc/pgbaton/tls, readOnly: true}
        {{- end }}
  volumes:
    - name: auth
      secret:
        secretName: {{ include "pgbaton.authSecret" . | quote }}
        defaultMode: 0440
        items: [{key: superuser-password, path: superuser-password}]
    {{- if .Values.tls.enabled }}
    {{- include "pgbaton.authorityVolume" . | nindent 4 }}
    {{- end }}
