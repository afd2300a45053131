{{/* The agent's configuration. Users' values go in as JSON, in which they stay text. */}}

{{/* What pgbatonctl needs too. */}}
{{- define "pgbaton.clusterConfig" -}}
{{- $external := .Values.externalEtcd -}}
scope: {{ include "pgbaton.name" . | quote }}
namespace: {{ $external.namespace | default .Release.Namespace | toJson }}
etcd3:
  {{- if .Values.etcd.enabled }}
  hosts: {{ include "pgbaton.etcdHosts" . }}
  protocol: https
  {{- else }}
  hosts: {{ toJson $external.endpoints }}
  {{- end }}
  {{- if or .Values.etcd.enabled $external.caSecret }}
  cacert: /etc/pgbaton/etcd/ca.crt
  {{- end }}
  {{- if or .Values.etcd.enabled $external.clientCertSecret }}
  cert: /etc/pgbaton/etcd/tls.crt
  key: /etc/pgbaton/etcd/tls.key
  {{- end }}
  {{- with $external.username }}
  username: {{ toJson . }}
  password_file: /etc/pgbaton/etcd/password
  {{- end }}
{{- if .Values.tls.enabled }}
ctl:
  cacert: /etc/pgbaton/tls/ca.crt
{{- end }}
{{- end }}

{{/* The name and the addresses are in each pod's variables. */}}
{{- define "pgbaton.memberConfig" -}}
log:
  level: {{ .Values.logLevel }}
watchdog:
  mode: "off"
restapi:
  listen: "*:8008"
  {{- if .Values.tls.enabled }}
  certfile: /etc/pgbaton/tls/tls.crt
  keyfile: /etc/pgbaton/tls/tls.key
  {{- end }}
postgresql:
  listen: "*:5432"
  data_dir: /var/lib/postgresql/data
  pgpass: /var/run/postgresql/pgpass
  use_unix_socket: true
  authentication:
    {{- range $role, $user := dict "superuser" "postgres" "replication" "replicator" }}
    {{ $role }}:
      username: {{ $user }}
      password_file: /etc/pgbaton/auth/{{ $role }}-password
      {{- if $.Values.tls.enabled }}
      sslmode: verify-full
      sslrootcert: /etc/pgbaton/tls/ca.crt
      {{- end }}
    {{- end }}
  parameters:
    unix_socket_directories: /var/run/postgresql
    {{- if .Values.tls.enabled }}
    ssl: "on"
    ssl_cert_file: /etc/pgbaton/tls/tls.crt
    ssl_key_file: /etc/pgbaton/tls/tls.key
    {{- end }}
{{- end }}

{{/* The dynamic configuration, as JSON. The members' own rules come first, so that no list of clients' rules can shut them out. */}}
{{- define "pgbaton.settings" -}}
{{- $host := ternary "hostssl" "host" .Values.tls.enabled -}}
{{- $own := list "local all postgres peer" "local replication postgres peer"
      (print $host " replication replicator all scram-sha-256") (print $host " postgres postgres,replicator all scram-sha-256") -}}
{{- $clients := .Values.postgresql.pgHba | default (list (print $host " all all all scram-sha-256")) -}}
{{- $settings := deepCopy .Values.settings -}}
{{- $postgresql := get $settings "postgresql" | default dict -}}
{{- $_ := set $postgresql "pg_hba" (concat $own $clients) -}}
{{- $parameters := dict -}}
{{- range $name, $value := .Values.postgresql.parameters -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $parameters $name $value }}{{ end -}}
{{- end -}}
{{- if $parameters }}{{ $_ := set $postgresql "parameters" $parameters }}{{ end -}}
{{ set $settings "postgresql" $postgresql | toJson }}
{{- end }}
