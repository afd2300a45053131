{{- /* Takes (list $ SUFFIX COMPONENT METRICS-PORT), and leaves the list of rules open. */ -}}
{{- define "pgbaton.networkPolicy" -}}
{{- $root := first . -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pgbaton.metadata" (initial .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pgbaton.selector" (list $root (index . 2)) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "pgbaton.releaseSelector" $root | nindent 14 }}
    {{- if $root.Values.networkPolicy.monitoring }}
    - from: {{ toJson $root.Values.networkPolicy.monitoring }}
      ports: [{port: {{ last . }}}]
    {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{ include "pgbaton.networkPolicy" (list . "" "postgresql" 8008) }}
---
{{ include "pgbaton.networkPolicy" (list . "-proxy" "proxy" 7000) }}
    - ports: [{port: 5000}, {port: 5001}]
      {{- with .Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
{{- if .Values.etcd.enabled }}
---
{{ include "pgbaton.networkPolicy" (list . "-etcd" "etcd" 2381) }}
{{- end }}
{{- end }}
