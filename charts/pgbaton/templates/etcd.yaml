{{- define "pgbaton.etcdPod" -}}
metadata:
  {{- include "pgbaton.podMetadata" (list . "etcd" .Values.etcd) | nindent 2 }}
spec:
  {{- include "pgbaton.pod" (list . .Values.etcd) | nindent 2 }}
  {{- include "pgbaton.affinity" (list . "etcd" .Values.etcd.affinity .Values.antiAffinity) | nindent 2 }}
  initContainers:
    # On an empty volume this founds the cluster, or joins it as a new member. It writes etcd.json.
    - name: prepare
      {{- include "pgbaton.container" .Values.image | nindent 6 }}
      command: [pgbatonctl, chart, prepare-etcd, --volume=/var/lib/etcd, --tls=/etc/etcd/tls, $(POD_NAME)]
      args: {{ include "pgbaton.etcdHosts" . }}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      resources: {{ toJson .Values.etcd.resources }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: etcd, mountPath: /etc/etcd/tls, readOnly: true}
  containers:
    - name: etcd
      {{- include "pgbaton.container" .Values.etcd.image | nindent 6 }}
      command: [/usr/local/bin/etcd, --config-file=/var/lib/etcd/etcd.json]
      env:
        - {name: ETCDCTL_ENDPOINTS, value: "https://127.0.0.1:2379"}
        - {name: ETCDCTL_CACERT, value: /etc/etcd/tls/ca.crt}
        - {name: ETCDCTL_CERT, value: /etc/etcd/tls/tls.crt}
        - {name: ETCDCTL_KEY, value: /etc/etcd/tls/tls.key}
      ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
      # No liveness probe: a restart does nothing for a member that lacks a quorum.
      readinessProbe:
        httpGet: {path: /health, port: metrics}
        periodSeconds: 2
        timeoutSeconds: 2
      lifecycle:
        # When all pods stop together, the primary needs etcd to shut down cleanly.
        preStop:
          sleep: {seconds: 5}
      resources: {{ toJson .Values.etcd.resources }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: etcd, mountPath: /etc/etcd/tls, readOnly: true}
  volumes:
    {{- include "pgbaton.etcdVolume" . | nindent 4 }}
{{- end }}

{{- if .Values.etcd.enabled }}
{{- $name := printf "%s-etcd" (include "pgbaton.name" .) }}
{{- $pod := include "pgbaton.etcdPod" . }}
{{- $revision := include "pgbaton.revision" $pod }}
{{- include "pgbaton.refuseChange" (list . $name "etcd.replicas" .Values.etcd.replicas "uninstall the release, delete etcd's volumes and its Secret, and install it again") }}
{{- include "pgbaton.refuseDegradedRollout" (list . $name $revision .Values.etcd.replicas) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "pgbaton.metadata" (list . "-etcd" "etcd") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "pgbaton.selector" (list . "etcd") | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
    - {name: metrics, port: 2381}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "pgbaton.metadata" (list . "-etcd" "etcd") | nindent 2 }}
  annotations:
    pgbaton/revision: {{ $revision }}
    pgbaton/etcd.replicas: {{ quote .Values.etcd.replicas }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int .Values.etcd.replicas }}
  podManagementPolicy: Parallel
  minReadySeconds: 2
  selector:
    matchLabels:
      {{- include "pgbaton.selector" (list . "etcd") | nindent 6 }}
  template:
    {{- $pod | nindent 4 }}
  volumeClaimTemplates:
    {{- include "pgbaton.volumeClaim" .Values.etcd.persistence | nindent 4 }}
{{- end }}
