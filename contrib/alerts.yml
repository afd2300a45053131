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

      - alert: PgbatonFailoverCouldLoseSlots
        expr: max by (scope) (pgbaton_failover_slots_at_risk) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A failover in {{ $labels.scope }} could lose {{ $value }} logical slots; run pgbatonctl slots"

      - alert: PgbatonSlotUnready
        expr: pgbaton_slot_ready == 0 unless pgbaton_slot_lost == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Logical slot {{ $labels.slot }} is not ready on {{ $labels.name }}; pgbatonctl slots says why"

      - alert: PgbatonSlotLost
        expr: max by (scope, slot) (pgbaton_slot_lost) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.scope }} has lost logical slot {{ $labels.slot }}; pgbatonctl slots gives the remedy"

      - alert: PgbatonSlotConsumerAhead
        expr: max by (scope, slot) (pgbaton_slot_consumer_ahead) == 1
        labels: {severity: critical}
        annotations:
          summary: "The consumer of {{ $labels.slot }} may hold rows that {{ $labels.scope }} lost in a failover; run pgbatonctl slots"

      # Set the limit to suit the volume that holds pg_wal.
      - alert: PgbatonSlotRetainsWAL
        expr: pgbaton_slot_retained_bytes > 10 * 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Logical slot {{ $labels.slot }} keeps {{ $value | humanize1024 }}B of WAL on {{ $labels.name }}; check its consumer"

      # Remove this rule for subscriptions that are asynchronous on purpose.
      - alert: PgbatonSubscriptionUnsafe
        expr: pgbaton_subscription_safe == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Subscription {{ $labels.subscription }} in {{ $labels.database }} could miss rows in a failover; run pgbatonctl slots"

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
          summary: "A parameter on {{ $labels.name }} waits for a restart; run pgbatonctl restart {{ $labels.scope }} --rolling --pending"
