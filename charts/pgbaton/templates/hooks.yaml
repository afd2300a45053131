{{- /* Takes (list $ STEP HOOKS FLAGS). */ -}}
{{- define "pgbaton.hook" -}}
{{- $root := first . -}}
{{- $name := include "pgbaton.name" $root -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "pgbaton.metadata" (list $root (print "-" (index . 1)) "hook") | nindent 2 }}
  annotations:
    helm.sh/hook: {{ index . 2 }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: {{ int $root.Values.upgrade.deadlineSeconds }}
  ttlSecondsAfterFinished: 86400
  # The step does its own waiting, so only a pod that was disturbed is worth another try.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  backoffLimit: 0
  template:
    metadata:
      {{- include "pgbaton.podMetadata" (list $root "hook" (dict "podLabels" dict)) | nindent 6 }}
    spec:
      {{- include "pgbaton.pod" (list $root $root.Values) | nindent 6 }}
      restartPolicy: Never
      terminationGracePeriodSeconds: 45
      containers:
        - name: {{ index . 1 }}
          {{- include "pgbaton.container" $root.Values.image | nindent 10 }}
          command: [pgbatonctl, --config-file=/etc/pgbaton/config/cluster.yaml, chart, {{ index . 1 }}]
          args: {{ concat (last .) (list $name) (include "pgbaton.members" $root | fromJsonArray) | toJson }}
          {{- include "pgbaton.stepResources" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/pgbaton/config, readOnly: true}
            - {name: etcd, mountPath: /etc/pgbaton/etcd, readOnly: true}
            {{- if $root.Values.tls.enabled }}
            - {name: tls, mountPath: /etc/pgbaton/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- include "pgbaton.etcdVolume" $root | nindent 8 }}
        {{- if $root.Values.tls.enabled }}
        {{- include "pgbaton.authorityVolume" $root | nindent 8 }}
        {{- end }}
{{- end }}

{{- /* bootstrap.dcs is read only once, so the settings are stored by a Job: also after an install, which may be on kept volumes. */}}
{{ include "pgbaton.hook" (list . "apply" "post-install,post-upgrade,post-rollback" (list
     "--settings=/etc/pgbaton/config/settings.json"
     (print "--revision=" (include "pgbaton.memberPod" . | include "pgbaton.revision"))
     (print "--restart=" .Values.postgresql.restartWhenPending))) }}

{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "pgbaton.name" .) }}
{{- if gt (dig "spec" "replicas" 0 $live | int) (int .Values.replicas) }}
---
{{ include "pgbaton.hook" (list . "vacate" "pre-upgrade" list) }}
{{- end }}
