{{/* The members' pod. Nothing in it depends on replicas or on the dynamic configuration. */}}
{{- define "pgbaton.memberPod" -}}
{{- $name := include "pgbaton.name" . -}}
{{- $scheme := include "pgbaton.restScheme" . | upper -}}
{{- /* An address keeps DNS out of a failover, but a certificate needs a name. */ -}}
{{- $host := ternary (print "$(PATRONI_NAME)." (include "pgbaton.membersHost" .)) "[$(POD_IP)]" .Values.tls.enabled -}}
metadata:
  {{- include "pgbaton.podMetadata" (list . "postgresql" .Values) | nindent 2 }}
spec:
  {{- include "pgbaton.pod" (list . .Values) | nindent 2 }}
  {{- include "pgbaton.affinity" (list . "postgresql" .Values.affinity .Values.antiAffinity) | nindent 2 }}
  terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
  containers:
    - name: postgresql
      {{- include "pgbaton.container" .Values.image | nindent 6 }}
      args: [/etc/pgbaton/config]
      env:
        - {name: PATRONI_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: PATRONI_RESTAPI_CONNECT_ADDRESS, value: "{{ $host }}:8008"}
        - {name: PATRONI_POSTGRESQL_CONNECT_ADDRESS, value: "{{ $host }}:5432"}
        - {name: PATRONICTL_CONFIG_FILE, value: /etc/pgbaton/config}
        - {name: PGHOST, value: /var/run/postgresql}
        # A change of the files replaces the pod.
        - {name: CONFIG_CHECKSUM, value: {{ print (include "pgbaton.clusterConfig" .) (include "pgbaton.memberConfig" .) | sha256sum | quote }}}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      ports:
        - {name: postgresql, containerPort: 5432}
        - {name: rest, containerPort: 8008}
      # /liveness asks only whether the agent's loop turns: not PostgreSQL, nor etcd.
      # Before it answers, the agent may have a day to finish what a crash cut short on the volume.
      startupProbe:
        httpGet: {path: /liveness, port: rest, scheme: {{ $scheme }}}
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 86400
      livenessProbe:
        httpGet: {path: /liveness, port: rest, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      # Readiness paces upgrades and evictions. Clients are routed by the proxy.
      readinessProbe:
        httpGet: {path: "/readiness?lag={{ .Values.readinessLag }}", port: rest, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 2
      resources: {{ toJson .Values.resources }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/postgresql}
        - {name: config, mountPath: /etc/pgbaton/config, readOnly: true}
        - {name: auth, mountPath: /etc/pgbaton/auth, readOnly: true}
        - {name: etcd, mountPath: /etc/pgbaton/etcd, readOnly: true}
        {{- if .Values.tls.enabled }}
        - {name: tls, mountPath: /etc/pgbaton/tls, readOnly: true}
        {{- end }}
        - {name: run, mountPath: /var/run/postgresql}
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
    - name: auth
      secret:
        secretName: {{ include "pgbaton.authSecret" . | quote }}
        defaultMode: 0440
        items:
          - {key: superuser-password, path: superuser-password}
          - {key: replication-password, path: replication-password}
    {{- include "pgbaton.etcdVolume" . | nindent 4 }}
    {{- if .Values.tls.enabled }}
    - name: tls
      secret: {secretName: {{ include "pgbaton.tlsSecret" . | quote }}, defaultMode: 0440}
    {{- end }}
    - name: run
      emptyDir: {medium: Memory, sizeLimit: 16Mi}
    - name: tmp
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ quote .Values.sharedMemorySize }}}
    {{- range .Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Names a pod template by its content. Takes the template's text. */}}
{{- define "pgbaton.revision" -}}
r{{ fromYaml . | toJson | sha256sum | trunc 7 }}
{{- end }}
