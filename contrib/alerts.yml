# Example Prometheus alert rules. Scrape /metrics on every member's REST address, as job "pgbaton".
groups:
  - name: pgbaton
    rules:
      - alert: PgbatonAgentDown
        expr: up{job="pgbaton"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer"

      - alert: PgbatonNoPrimary
        expr: sum by (scope) (patroni_primary + patroni_standby_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.scope }} takes no writes; run pgbatonctl explain"

      - alert: PgbatonCannotFailOver
        expr: max by (scope) (pgbaton_failover_possible) == 0 and max by (scope) (patroni_is_paused) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No standby would take over in {{ $labels.scope }}; run pgbatonctl explain"

      # Remove this rule for a cluster that is asynchronous on purpose.
      - alert: PgbatonFailoverCouldLoseCommits
        expr: max by (scope) (pgbaton_failover_lossless) == 0 and max by (scope) (pgbaton_failover_possible) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A failover in {{ $labels.scope }} could lose acknowledged commits"

      - alert: PgbatonFailedOver
        expr: max by (scope) (increase(pgbaton_failovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }} has failed over; pgbatonctl history gives the cause"

      - alert: PgbatonStandbyLags
        expr: pgbaton_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is {{ $value | humanizeDuration }} behind"

      - alert: PgbatonMemberUnsettled
        expr: pgbaton_settled == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is busy or waiting; pgbatonctl explain says for what"

      - alert: PgbatonEtcdSilent
        expr: time() - patroni_dcs_last_seen > 60
        labels: {severity: warning}
        annotations:
          summary: "etcd does not answer {{ $labels.name }}"

      - alert: PgbatonPaused
        expr: max by (scope) (patroni_is_paused) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }} is paused and will not fail over; run pgbatonctl resume"

      - alert: PgbatonRestartPending
        expr: patroni_pending_restart == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "A parameter on {{ $labels.name }} waits for a restart; run pgbatonctl restart --rolling"
