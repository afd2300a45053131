{{- /* Each Secret is generated once, read back on every upgrade, and outlives the release, as the volumes do. */ -}}

{{- /* Takes (list $ SUFFIX COMPONENT DNS-NAMES). The authority's key is not kept, so nothing more can be signed. */ -}}
{{- define "pgbaton.certificateSecret" -}}
{{- $root := first . -}}
{{- $name := print (include "pgbaton.name" $root) (index . 1) -}}
{{- $data := (lookup "v1" "Secret" $root.Release.Namespace $name).data -}}
{{- if not $data -}}
{{- $days := 36500 -}}
{{- $authority := genCAWithKey (print $name "-ca") $days (genPrivateKey "ecdsa") -}}
{{- $pair := genSignedCertWithKey $name (list "127.0.0.1" "::1") (append (last .) "localhost") $days $authority (genPrivateKey "ecdsa") -}}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) -}}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "pgbaton.metadata" (initial .) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}

{{- $name := include "pgbaton.name" . }}
{{- $domain := include "pgbaton.domain" . }}

{{- if not .Values.auth.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- range include "pgbaton.members" . | fromJsonArray }}
{{- if dig "metadata" "labels" "app.kubernetes.io/instance" "" (lookup "v1" "PersistentVolumeClaim" $.Release.Namespace (print "data-" .)) }}
{{- fail (printf "the volume data-%s is from an earlier install, but the Secret %s with its passwords is gone: restore it, set auth.existingSecret, or delete the volumes to start anew" . $name) }}
{{- end }}
{{- end }}
{{- $data = dict "superuser-password" (randAlphaNum 32 | b64enc) "replication-password" (randAlphaNum 32 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "pgbaton.metadata" (list . "" "postgresql") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $data }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $members := include "pgbaton.membersHost" . }}
{{- $names := concat (list $members (print "*." $members)) .Values.tls.extraDNSNames }}
{{- range list (print $name "-rw") (print $name "-ro") }}
{{- $names = concat $names (list . (print . "." $.Release.Namespace) (print . "." $.Release.Namespace ".svc") (print . "." $domain)) }}
{{- end }}
---
{{ include "pgbaton.certificateSecret" (list . "-tls" "postgresql" $names) }}
{{- end }}

{{- if and .Values.etcd.enabled (not .Values.etcd.existingSecret) }}
---
{{ include "pgbaton.certificateSecret" (list . "-etcd" "etcd" (include "pgbaton.etcdHosts" . | fromJsonArray)) }}
{{- end }}
