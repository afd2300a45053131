{{- $name := include "pgbaton.name" . }}
{{- $pod := include "pgbaton.memberPod" . }}
{{- $revision := include "pgbaton.revision" $pod }}
{{- $reinstall := "uninstall the release and install it again, which keeps the volumes and the Secrets" }}
{{- include "pgbaton.refuseChange" (list . $name "tls.enabled" .Values.tls.enabled $reinstall) }}
{{- include "pgbaton.refuseChange" (list . $name "etcd.enabled" .Values.etcd.enabled $reinstall) }}
{{- $etcdNamespace := .Values.externalEtcd.namespace | default .Release.Namespace }}
{{- include "pgbaton.refuseChange" (list . $name "externalEtcd.namespace" $etcdNamespace $reinstall) }}
{{- include "pgbaton.refuseDegradedRollout" (list . $name $revision .Values.replicas) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pgbaton.metadata" (list . "" "postgresql") | nindent 2 }}
data:
  cluster.yaml: |
    {{- include "pgbaton.clusterConfig" . | nindent 4 }}
  member.yaml: |
    {{- include "pgbaton.memberConfig" . | nindent 4 }}
  release.yaml: |
    tags:
      revision: {{ $revision }}
    bootstrap:
      initdb: {{ toJson .Values.postgresql.initdb }}
      dcs: {{ include "pgbaton.settings" . }}
  settings.json: |
    {{ include "pgbaton.settings" . }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "pgbaton.metadata" (list . "-members" "postgresql") | nindent 2 }}
spec:
  clusterIP: None
  # A member becomes ready only by reaching the others.
  publishNotReadyAddresses: true
  selector:
    {{- include "pgbaton.selector" (list . "postgresql") | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432}
    - {name: rest, port: 8008}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "pgbaton.metadata" (list . "" "postgresql") | nindent 2 }}
  annotations:
    pgbaton/revision: {{ $revision }}
    pgbaton/tls.enabled: {{ quote .Values.tls.enabled }}
    pgbaton/etcd.enabled: {{ quote .Values.etcd.enabled }}
    pgbaton/externalEtcd.namespace: {{ quote $etcdNamespace }}
spec:
  serviceName: {{ $name }}-members
  replicas: {{ int .Values.replicas }}
  # After an outage, the last pod may be the one with the last commit.
  podManagementPolicy: Parallel
  # Time for a standby that streams to become a voter again.
  minReadySeconds: 2
  selector:
    matchLabels:
      {{- include "pgbaton.selector" (list . "postgresql") | nindent 6 }}
  template:
    {{- $pod | nindent 4 }}
  volumeClaimTemplates:
    {{- include "pgbaton.volumeClaim" .Values.persistence | nindent 4 }}
