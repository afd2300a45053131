{{/* At most 47 characters: a StatefulSet's name may have 52, and etcd's adds five. */}}
{{- define "pgbaton.name" -}}
{{- $name := .Values.fullnameOverride | default (printf "%s-pgbaton" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $name) -}}
{{- fail (printf "%q cannot name a Service: begin the release's name with a letter and use no dots, or set fullnameOverride" $name) -}}
{{- end -}}
{{- if gt (len $name) 47 -}}
{{ trunc 38 $name | trimSuffix "-" }}-{{ sha256sum $name | trunc 8 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{- define "pgbaton.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "pgbaton.membersHost" -}}
{{ include "pgbaton.name" . }}-members.{{ include "pgbaton.domain" . }}
{{- end }}

{{/* The names of the members, as a JSON list. */}}
{{- define "pgbaton.members" -}}
{{- $members := list -}}
{{- range until (int .Values.replicas) -}}
{{- $members = append $members (printf "%s-%d" (include "pgbaton.name" $) .) -}}
{{- end -}}
{{ toJson $members }}
{{- end }}

{{/* The host names of etcd's members, as a JSON list. */}}
{{- define "pgbaton.etcdHosts" -}}
{{- $etcd := printf "%s-etcd" (include "pgbaton.name" .) -}}
{{- $hosts := list -}}
{{- range until (int .Values.etcd.replicas) -}}
{{- $hosts = append $hosts (printf "%s-%d.%s.%s" $etcd . $etcd (include "pgbaton.domain" $)) -}}
{{- end -}}
{{ toJson $hosts }}
{{- end }}

{{- define "pgbaton.authSecret" -}}
{{ .Values.auth.existingSecret | default (include "pgbaton.name" .) }}
{{- end }}

{{- define "pgbaton.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "pgbaton.name" .)) }}
{{- end }}

{{- define "pgbaton.etcdSecret" -}}
{{ .Values.etcd.existingSecret | default (printf "%s-etcd" (include "pgbaton.name" .)) }}
{{- end }}

{{- define "pgbaton.restScheme" -}}
{{ ternary "https" "http" .Values.tls.enabled }}
{{- end }}

{{- define "pgbaton.releaseSelector" -}}
app.kubernetes.io/name: pgbaton
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "pgbaton.selector" -}}
{{ include "pgbaton.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ SUFFIX COMPONENT). */}}
{{- define "pgbaton.metadata" -}}
{{- $root := first . -}}
name: {{ include "pgbaton.name" $root }}{{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "pgbaton.selector" (list $root (last .)) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}
