{{- /* Mistakes that span several values, for which the schema's messages would be obscure. */ -}}
{{- $external := .Values.externalEtcd }}
{{- $endpoints := join " " $external.endpoints }}
{{- if .Values.etcd.enabled }}
{{- if compact (values $external) }}
{{- fail "externalEtcd is set, but the chart's own etcd would be used: set etcd.enabled=false, or remove externalEtcd" }}
{{- end }}
{{- else if not $external.endpoints }}
{{- fail "etcd.enabled is false: give your etcd's URLs in externalEtcd.endpoints" }}
{{- else if ne (empty $external.username) (empty $external.passwordSecret) }}
{{- fail "give both externalEtcd.username and externalEtcd.passwordSecret, or neither" }}
{{- else if and (or $external.caSecret $external.clientCertSecret) (contains "http://" $endpoints) }}
{{- fail "externalEtcd has certificates, but an endpoint without TLS: write https://" }}
{{- end }}
{{- if and (not .Values.tls.enabled) (or .Values.tls.existingSecret .Values.tls.extraDNSNames) }}
{{- fail "tls has settings, but is off: set tls.enabled=true" }}
{{- end }}
{{- range $name, $_ := .Values.postgresql.parameters }}
{{- if has (lower $name) (list "listen_addresses" "port" "cluster_name" "unix_socket_directories" "ssl" "ssl_cert_file" "ssl_key_file") }}
{{- fail (printf "the chart sets %s: remove it from postgresql.parameters (for TLS, see tls.enabled)" $name) }}
{{- end }}
{{- end }}
