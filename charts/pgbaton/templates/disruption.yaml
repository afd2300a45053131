{{- if .Values.podDisruptionBudget.enabled }}
{{- range $component, $suffix := dict "postgresql" "" "proxy" "-proxy" "etcd" "-etcd" }}
{{- if or $.Values.etcd.enabled (ne $component "etcd") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pgbaton.metadata" (list $ $suffix $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "pgbaton.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
