apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pgbaton.metadata" (list . "-proxy" "proxy") | nindent 2 }}
spec:
  replicas: {{ int .Values.proxy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "pgbaton.selector" (list . "proxy") | nindent 6 }}
  template:
    metadata:
      {{- include "pgbaton.podMetadata" (list . "proxy" .Values.proxy) | nindent 6 }}
    spec:
      {{- include "pgbaton.pod" (list . .Values.proxy) | nindent 6 }}
      {{- include "pgbaton.affinity" (list . "proxy" .Values.proxy.affinity "preferred") | nindent 6 }}
      terminationGracePeriodSeconds: 45
      containers:
        - name: proxy
          {{- include "pgbaton.container" .Values.image | nindent 10 }}
          args:
            - proxy
            - --primary-listen=:5000
            - --replica-listen=:5001
            - --http-listen=:7000
            - --member={{ include "pgbaton.restScheme" . }}://{{ include "pgbaton.membersHost" . }}:8008
            {{- if .Values.tls.enabled }}
            - --cacert=/etc/pgbaton/tls/ca.crt
            {{- end }}
          ports:
            - {name: primary, containerPort: 5000}
            - {name: replica, containerPort: 5001}
            - {name: metrics, containerPort: 7000}
          livenessProbe:
            httpGet: {path: /liveness, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readiness, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # The Services send new connections here for a moment after the pod is deleted.
            preStop:
              sleep: {seconds: 3}
          resources: {{ toJson .Values.proxy.resources }}
          {{- if .Values.tls.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/pgbaton/tls, readOnly: true}
      volumes:
        {{- include "pgbaton.authorityVolume" . | nindent 8 }}
          {{- end }}
{{- range $suffix, $port := dict "-rw" "primary" "-ro" "replica" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "pgbaton.metadata" (list $ $suffix "proxy") | nindent 2 }}
  {{- with $.Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $.Values.service.type }}
  selector:
    {{- include "pgbaton.selector" (list $ "proxy") | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432, targetPort: {{ $port }}}
{{- end }}
