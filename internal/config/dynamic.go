package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Dynamic is the configuration that all members share. It is immutable.
type Dynamic struct {
	Settings cluster.Settings
	// JSON is the value as stored; nil for the defaults.
	JSON []byte
	// Warnings name keys that have no effect.
	Warnings []string

	root     *node
	mistakes []string
}

// ErrInvalid marks a dynamic configuration that must not be stored.
var ErrInvalid = errors.New("the configuration is not valid, and was not stored")

// CheckChange reads a value that is to replace the stored one. A mistake that
// the stored one has too is let through, or it would block every other change.
func CheckChange(stored, changed []byte) (*Dynamic, error) {
	if len(bytes.TrimSpace(changed)) == 0 {
		return nil, fmt.Errorf("%w: it is empty; write {} for the defaults", ErrInvalid)
	}
	d, err := ParseDynamic(changed)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	old, err := ParseDynamic(stored)
	for _, mistake := range d.mistakes {
		if err != nil || !slices.Contains(old.mistakes, mistake) {
			return nil, fmt.Errorf("%w: %s", ErrInvalid, mistake)
		}
	}
	return d, nil
}

// ParseDynamic reads the value of /config. Empty input gives the defaults of a
// new cluster, but a stored value with no synchronous_mode has it off, as in Patroni.
func ParseDynamic(data []byte) (*Dynamic, error) {
	const source = "/config"
	if len(bytes.TrimSpace(data)) == 0 {
		return &Dynamic{Settings: cluster.DefaultSettings()}, nil
	}
	if err := checkSize(source, data); err != nil {
		return nil, err
	}
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&object); err != nil || object == nil || !json.Valid(data) {
		return nil, errors.New(source + `: not a JSON object; store one such as {"ttl":30}`)
	}
	root, err := (&builder{source: source}).fromJSON(object, "", 0)
	if err != nil {
		return nil, err
	}
	r := reader{lenient: true}
	r.checkKeys(root, dynamicSection)
	settings := r.settings(root)
	if err := r.err(); err != nil {
		return nil, err
	}
	return &Dynamic{
		Settings: settings, JSON: bytes.Clone(data),
		Warnings: r.warnings, root: root, mistakes: r.mistakes,
	}, nil
}

// Settings returns d's settings with the local use_pg_rewind applied.
func (l *Local) Settings(d *Dynamic) cluster.Settings {
	settings := cluster.DefaultSettings()
	if d != nil {
		settings = d.Settings
	}
	settings.UseRewind = new(reader).boolean(l.postgres.get("use_pg_rewind"), settings.UseRewind)
	return settings
}

// settings reads and checks a whole dynamic configuration.
func (r *reader) settings(n *node) cluster.Settings {
	const leastTimeout = 500 * time.Millisecond
	s := cluster.DefaultSettings()
	s.TTL = r.seconds(n.get("ttl"), s.TTL, 20*time.Second).Truncate(time.Second)
	retry := r.seconds(n.get("retry_timeout"), 10*time.Second, 3*time.Second)
	s.LoopWait = max(time.Second, min(r.seconds(n.get("loop_wait"), s.LoopWait, time.Second), s.TTL-2*retry))
	s.FailoverTimeout = r.seconds(n.get("failover_timeout"), s.FailoverTimeout, leastTimeout)
	if s.FailoverTimeout > cluster.LongestFailoverTimeout {
		s.FailoverTimeout = cluster.LongestFailoverTimeout
		r.warn(n.get("failover_timeout"), "lowered to its maximum, %g seconds", s.FailoverTimeout.Seconds())
	}
	s.PrimaryHangTimeout = r.seconds(n.get("primary_hang_timeout"), s.PrimaryHangTimeout, leastTimeout)
	s.StandbyStallTimeout = r.seconds(n.get("standby_stall_timeout"), s.StandbyStallTimeout, leastTimeout)
	start := cmp.Or(n.get("primary_start_timeout"), n.get("master_start_timeout"))
	s.PrimaryStartTimeout, s.PrimaryStartTimeoutSet = r.seconds(start, s.PrimaryStartTimeout, 0), start != nil
	s.MemberSlotsTTL = r.seconds(n.get("member_slots_ttl"), s.MemberSlotsTTL, 0)
	s.PrimaryStopTimeout = r.seconds(cmp.Or(n.get("primary_stop_timeout"), n.get("master_stop_timeout")), 0, 0)
	s.PrimaryRaceBackoff = r.seconds(n.get("primary_race_backoff"), 0, 0)
	s.MaximumLagOnFailover = r.size(n.get("maximum_lag_on_failover"), s.MaximumLagOnFailover)
	s.MaximumLagOnSyncNode = r.size(n.get("maximum_lag_on_syncnode"), 0)
	s.MaxTimelinesHistory = max(0, r.integer(n.get("max_timelines_history"), 0))
	s.Mode = r.syncMode(n.get("synchronous_mode"))
	if s.Remote = r.remote(n.get("standby_cluster")); s.Remote.On {
		s.Mode = cluster.SyncOff
	}
	s.Strict = r.boolean(n.get("synchronous_mode_strict"), false)
	if count := n.get("synchronous_node_count"); count != nil {
		s.SyncNodeCount = max(1, r.integer(count, 1))
	}
	s.Failsafe = r.boolean(n.get("failsafe_mode"), false)
	s.Paused = r.boolean(n.get("pause"), false)
	s.SyncSubscriptions = r.boolean(n.get("synchronous_subscriptions"), s.SyncSubscriptions)
	s.UseSlots = r.boolean(n.get("postgresql", "use_slots"), s.UseSlots)
	s.UseRewind = r.boolean(n.get("postgresql", "use_pg_rewind"), s.UseRewind)
	r.checkPostgres(nil, n)
	return s
}

func (r *reader) syncMode(n *node) cluster.SyncMode {
	text := r.text(n, "off")
	on, ok := parseBool(text)
	switch {
	case strings.EqualFold(text, string(cluster.SyncQuorum)):
		return cluster.SyncQuorum
	case on:
		return cluster.SyncOn
	case !ok:
		r.fail(n, "%q is not a mode; use quorum, on or off", text)
	}
	return cluster.SyncOff
}
