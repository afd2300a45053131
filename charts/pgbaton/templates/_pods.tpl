{{/* What every pod's spec has. Takes (list $ VALUES), where VALUES has nodeSelector and tolerations. */}}
{{- define "pgbaton.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT VALUES), where VALUES has podLabels and podAnnotations. */}}
{{- define "pgbaton.podMetadata" -}}
labels: {{ merge (include "pgbaton.selector" (initial .) | fromYaml) (last .).podLabels | toJson }}
{{- with (last .).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What every container has. Takes an image's values. */}}
{{- define "pgbaton.container" -}}
{{- $missing := "set image.repository and image.tag to an image built from pgbaton's Dockerfile; see docs/kubernetes.md" -}}
image: {{ printf "%s:%s" (required $missing .repository) (required $missing .tag | toString) | quote }}
imagePullPolicy: {{ .pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "pgbaton.stepResources" -}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {cpu: 500m, memory: 128Mi}
{{- end }}

{{/* Takes (list $ COMPONENT OVERRIDE MODE). */}}
{{- define "pgbaton.affinity" -}}
{{- $peers := dict "matchLabels" (include "pgbaton.selector" (slice . 0 2) | fromYaml) | toJson -}}
{{- if index . 2 -}}
affinity: {{ toJson (index . 2) }}
{{- else -}}
affinity:
  podAntiAffinity:
    {{- if eq (last .) "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {{ $peers }}}
    {{- end }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {{ $peers }}}
      - weight: 50
        podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {{ $peers }}}
{{- end }}
{{- end }}

{{/* Takes a persistence section. */}}
{{- define "pgbaton.volumeClaim" -}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ quote .size }}}
{{- end }}

{{/* What a client of etcd mounts at /etc/pgbaton/etcd. */}}
{{- define "pgbaton.etcdVolume" -}}
- name: etcd
  projected:
    defaultMode: 0440
    sources:
      {{- if .Values.etcd.enabled }}
      - secret: {name: {{ include "pgbaton.etcdSecret" . | quote }}}
      {{- else }}
      {{- with .Values.externalEtcd.caSecret }}
      - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
      {{- with .Values.externalEtcd.clientCertSecret }}
      - secret: {name: {{ quote . }}, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
      {{- end }}
      {{- with .Values.externalEtcd.passwordSecret }}
      - secret: {name: {{ quote . }}, items: [{key: password, path: password}]}
      {{- end }}
      {{- end }}
{{- end }}

{{/* What a client of the members mounts at /etc/pgbaton/tls: the authority, and no key. */}}
{{- define "pgbaton.authorityVolume" -}}
- name: tls
  secret:
    secretName: {{ include "pgbaton.tlsSecret" . | quote }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end }}
