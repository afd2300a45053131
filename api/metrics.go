package api

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// patroniVersionNumber is cluster.PatroniVersion, with two digits for each part.
const patroniVersionNumber = 4_01_04

// numberedStates are all of Patroni's states, at their values in patroni_postgres_state.
var numberedStates = []cluster.State{
	cluster.StateInitializing, "initdb failed", cluster.StateCustomBootstrap, "custom bootstrap failed",
	cluster.StateCreatingReplica, cluster.StateRunning, cluster.StateStarting, "starting after custom bootstrap",
	cluster.StateStartFailed, cluster.StateRestarting, "restart failed", cluster.StateStopping, cluster.StateStopped,
	"stop failed", "crashed",
}

func metricsHandler(node Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{node})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

type collector struct{ node Node }

// Describe names nothing, since some metrics come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	m := meter{Snapshot: c.node.Snapshot(), out: out}
	m.labels = prometheus.Labels{"scope": m.Scope, "name": m.Member.Name}
	m.measurePostgres()
	m.measureMember()
	explanation := m.explain(time.Now())
	m.measureFailovers(explanation.Failover)
	m.measureLogical(explanation)
}

// A meter turns one snapshot into metrics.
type meter struct {
	*Snapshot
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

// about returns a meter for one slot or subscription.
func (m meter) about(kind, name, database string) meter {
	m.labels = maps.Clone(m.labels)
	// Prometheus takes only UTF-8, which an SQL_ASCII cluster's names need not be.
	m.labels[kind], m.labels["database"] = validLabel(name), validLabel(database)
	return m
}

func validLabel(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strconv.Quote(text)
}

func (m meter) emit(kind prometheus.ValueType, name, help string, value float64) {
	desc := prometheus.NewDesc(name, help, nil, m.labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	m.out <- metric
}

func (m meter) counter(name, help string, value float64) {
	m.emit(prometheus.CounterValue, name, help, value)
}

func (m meter) gauge(name, help string, value float64) {
	m.emit(prometheus.GaugeValue, name, help, value)
}

func (m meter) flag(name, condition string, holds bool) {
	value := 0.0
	if holds {
		value = 1
	}
	m.gauge(name, "1 if "+condition+", else 0.", value)
}

func (m meter) moment(name, help string, t time.Time) {
	m.gauge(name, help+", in seconds since 1970.", float64(max(t.UnixMicro(), 0))/1e6)
}

func (m meter) measurePostgres() {
	pg := m.Status.Postgres
	primary, standby := pg.State == pgstate.Primary, pg.State == pgstate.Standby
	switch {
	case primary:
		pg.Received, pg.Replayed, pg.ReplayedAt = 0, 0, time.Time{}
	case standby:
		pg.Flushed = 0
	default:
		pg = pgstate.Observation{}
	}
	m.flag("patroni_postgres_running", "PostgreSQL is running", m.Status.State == cluster.StateRunning)
	m.gauge("patroni_postgres_state", "The state of PostgreSQL, by Patroni's numbers; 5 is running.", float64(slices.Index(numberedStates, m.Status.State)))
	m.moment("patroni_postmaster_start_time", "When PostgreSQL started", pg.StartedAt)
	m.gauge("patroni_postgres_server_version", "PostgreSQL's server_version_num.", float64(pg.Version))
	m.gauge("patroni_postgres_timeline", "The timeline that PostgreSQL is on.", float64(pg.Timeline))
	m.counter("patroni_xlog_location", "The WAL position of a primary.", float64(pg.Flushed))
	m.counter("patroni_xlog_received_location", "The WAL position that a standby has received.", float64(pg.Received))
	m.counter("patroni_xlog_replayed_location", "The WAL position that a standby has replayed.", float64(pg.Replayed))
	m.moment("patroni_xlog_replayed_timestamp", "When the last transaction replayed was committed", pg.ReplayedAt)
	m.flag("patroni_xlog_paused", "replay is paused", standby && pg.Replay == pgstate.Paused)
	if primary || standby {
		m.flag("patroni_postgres_streaming", "this standby streams", m.Member.ReplicationState == "streaming")
		m.flag("patroni_postgres_in_archive_recovery", "this standby takes WAL from the archive", m.Member.ReplicationState == "in archive recovery")
	}
	if lag := m.Status.Lag; m.Status.LagKnown {
		m.gauge("pgbaton_receive_lag_bytes", "The leader's WAL that this standby has not received.", float64(lag.ReceiveBytes))
		m.gauge("pgbaton_replay_lag_bytes", "The leader's WAL that this standby has not replayed.", float64(lag.ReplayBytes))
		m.gauge("pgbaton_lag_seconds", "How long this standby's replay trails the leader.", max(lag.Seconds, 0))
	}
}

func (m meter) measureMember() {
	status := describeStatus(m.Snapshot)
	m.gauge("patroni_version", "The release of Patroni whose formats this agent speaks, without its dots.", patroniVersionNumber)
	m.flag("patroni_primary", "this member takes writes", isPrimary(probe{Snapshot: m.Snapshot, now: clock.Now()}))
	m.flag("patroni_standby_leader", "this member leads a standby cluster", status.Role == cluster.RoleStandbyLeader)
	m.flag("patroni_replica", "this member is a standby", status.Role == cluster.RoleReplica)
	m.flag("patroni_sync_standby", "this member is a synchronous standby", status.SyncStandby)
	m.flag("patroni_quorum_standby", "this member is a quorum standby", status.QuorumStandby)
	m.flag("patroni_cluster_unlocked", "the cluster has no leader", status.Unlocked)
	m.flag("patroni_failsafe_mode_is_active", "failsafe_mode stands in for etcd now", status.FailsafeActive)
	m.flag("patroni_failsafe_mode_enabled", "failsafe_mode is on", m.settings().Failsafe)
	m.flag("patroni_failsafe_member", "this member is listed for failsafe_mode", m.View != nil && slices.Contains(m.View.Patroni.Failsafe, m.Member.Name))
	m.flag("patroni_pending_restart", "a parameter waits for a restart", status.PendingRestart)
	m.flag("patroni_is_paused", "the cluster is paused", status.Paused)
	m.moment("patroni_dcs_last_seen", "When etcd last answered", m.EtcdSeen.Truncate(time.Second))
	m.gauge("patroni_failover_priority", "This member's failover priority; 0 for nofailover.", float64(cluster.ReadTags(status.Tags).FailoverPriority))
	m.flag("pgbaton_settled", "this member is in a steady state", status.Agent != nil && status.Agent.Settled)
}

func (m meter) measureFailovers(outlook FailoverOutlook) {
	takeovers := m.Stored.Takeovers
	m.flag("pgbaton_failover_possible", "a standby would take over now", outlook.Possible)
	m.flag("pgbaton_failover_lossless", "a standby would take over now with every acknowledged commit", outlook.Lossless)
	m.gauge("pgbaton_failover_slots_at_risk", "The logical slots that a failover could lose now.", float64(len(outlook.SlotsAtRisk)))
	if m.View == nil {
		return // counters that began at zero would seem to rise once etcd answers
	}
	m.counter("pgbaton_failovers_total", "Unplanned changes of leader in the whole cluster.", float64(takeovers.Failovers))
	m.counter("pgbaton_switchovers_total", "Planned changes of leader in the whole cluster.", float64(takeovers.Switchovers))
	took := map[string]time.Duration{}
	for _, takeover := range takeovers.Latest {
		kind := "failover"
		if takeover.Planned {
			kind = "switchover"
		}
		took[kind] = takeover.Took
	}
	for kind, duration := range took {
		m.gauge("pgbaton_last_"+kind+"_duration_seconds", "How long the cluster took no writes in its last "+kind+".", duration.Seconds())
	}
}

// measureLogical keeps to this member's own slots and subscriptions, so that each is counted once.
func (m meter) measureLogical(e Explanation) {
	for _, slot := range e.Slots {
		on, listed := slot.On(m.Member.Name)
		if !listed {
			continue
		}
		m := m.about("slot", slot.Name, slot.Database)
		m.flag("pgbaton_slot_ready", "this logical slot is ready on this member", on.State == cluster.SlotReady)
		m.flag("pgbaton_slot_lost", "the primary has lost this logical slot", on.State == cluster.SlotLost)
		m.flag("pgbaton_slot_consumer_ahead", "this slot's consumer had changes that the last failover lost", on.ConsumerAhead)
		m.gauge("pgbaton_slot_retained_bytes", "The WAL that this logical slot keeps on this member.", float64(on.RetainedBytes))
	}
	if e.Leader != m.Member.Name {
		return
	}
	for _, s := range e.Subscriptions {
		m.about("subscription", s.Name, s.Database).flag("pgbaton_subscription_safe", "this subscription would miss no row in a failover", s.Safe)
	}
}
