{{/*
Refuses to replace a StatefulSet's pods if that would put two down at once. Kubernetes goes from the last pod to the
first, and in a Parallel set waits only for the pods that it has passed. Takes (list $ NAME REVISION REPLICAS).
*/}}
{{- define "pgbaton.refuseDegradedRollout" -}}
{{- $root := first . -}}
{{- $name := index . 1 -}}
{{- $live := lookup "apps/v1" "StatefulSet" $root.Release.Namespace $name -}}
{{- if and $live (not $root.Values.upgrade.allowDegraded) (ne (dig "metadata" "annotations" "pgbaton/revision" "" $live) (index . 2)) -}}
{{- $down := "" -}}
{{- range until (int (min $live.spec.replicas (last .))) -}}
{{- $pod := printf "%s-%d" $name . -}}
{{- $ready := false -}}
{{- range dig "status" "conditions" list (lookup "v1" "Pod" $root.Release.Namespace $pod) -}}
{{- if and (eq .type "Ready") (eq .status "True") }}{{ $ready = true }}{{ end -}}
{{- end -}}
{{- if not $ready -}}
{{- $down = $pod -}}
{{- else if $down -}}
{{- fail (printf "this upgrade would stop %s while %s is not ready, so nothing was changed: wait for it or repair it, or set upgrade.allowDegraded=true" $pod $down) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* Refuses to change what cannot change while members run. Takes (list $ STATEFULSET VALUE-NAME VALUE REMEDY). */}}
{{- define "pgbaton.refuseChange" -}}
{{- $was := lookup "apps/v1" "StatefulSet" (first .).Release.Namespace (index . 1) | dig "metadata" "annotations" (print "pgbaton/" (index . 2)) "" -}}
{{- if and $was (ne $was (toString (index . 3))) -}}
{{- fail (printf "%s cannot change from %s in an upgrade, so nothing was changed: %s" (index . 2) $was (last .)) -}}
{{- end -}}
{{- end }}
