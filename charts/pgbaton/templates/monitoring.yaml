{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.monitoring) }}
{{- fail "the NetworkPolicy would keep Prometheus out: name its pods in networkPolicy.monitoring" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "pgbaton.metadata" (list . "-proxy" "proxy") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "pgbaton.selector" (list . "proxy") | nindent 4 }}
  ports:
    - {name: metrics, port: 7000}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{- $metadata := include "pgbaton.metadata" (list . "" "monitoring") | fromYaml }}
metadata: {{ merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "pgbaton.releaseSelector" . | nindent 6 }}
  endpoints:
    - port: rest
      interval: {{ quote .Values.serviceMonitor.interval }}
      scheme: {{ include "pgbaton.restScheme" . }}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "pgbaton.membersHost" . }}
        ca:
          secret: {name: {{ include "pgbaton.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
    # The proxy's and etcd's.
    - port: metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
{{- end }}
