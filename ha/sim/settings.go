package sim

import (
	"fmt"
	"strconv"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// editSetting changes one setting, named as in /config.
func editSetting(s *cluster.Settings, name, value string) (err error) {
	on := value == "on"
	switch name {
	case "synchronous_mode":
		s.Mode = cluster.SyncMode(value)
	case "synchronous_mode_strict":
		s.Strict = on
	case "synchronous_node_count":
		s.SyncNodeCount, err = strconv.Atoi(value)
	case "pause":
		s.Paused = on
	case "failsafe_mode":
		s.Failsafe = on
	case "primary_race_backoff":
		s.PrimaryRaceBackoff, err = time.ParseDuration(value)
	case "maximum_lag_on_syncnode":
		s.MaximumLagOnSyncNode, err = strconv.ParseUint(value, 10, 64)
	case "use_slots":
		s.UseSlots = on
	case "use_pg_rewind":
		s.UseRewind = on
	case "ttl":
		s.TTL, err = time.ParseDuration(value)
		s.LoopWait = s.TTL / 3
	case "failover_timeout":
		s.FailoverTimeout, err = time.ParseDuration(value)
	case "primary_hang_timeout":
		s.PrimaryHangTimeout, err = time.ParseDuration(value)
	case "primary_start_timeout":
		s.PrimaryStartTimeout, err = time.ParseDuration(value)
		s.PrimaryStartTimeoutSet = true
	case "standby_stall_timeout":
		s.StandbyStallTimeout, err = time.ParseDuration(value)
	case "member_slots_ttl":
		s.MemberSlotsTTL, err = time.ParseDuration(value)
	default:
		err = fmt.Errorf("there is no setting %q", name)
	}
	return err
}

// set edits /config, as an operator would.
func (w *world) set(name, value string) {
	w.tell(injected, "set %s=%s", name, value)
	if err := editSetting(&w.etcd.keys.Settings, name, value); err != nil {
		w.violate(badScript, "%v", err)
	}
	w.etcd.keys.Version.Config = w.etcd.change()
}

// A choice is a setting that schedules vary. Its first value is the usual one.
type choice struct {
	name   string
	values []string
}

// liveChoices also change while a schedule runs.
var liveChoices = []choice{
	{"synchronous_mode", []string{"quorum", "quorum", "on", "off"}},
	{"synchronous_mode_strict", []string{"off", "on"}},
	{"synchronous_node_count", []string{"0", "1", "2", "3"}},
	{"failover_timeout", []string{"2s", "2s", "500ms", "4s"}},
	{"ttl", []string{"12s", "30s"}},
	{"failsafe_mode", []string{"off", "on"}},
	{"use_slots", []string{"on", "on", "off"}},
}

var fixedChoices = []choice{
	{"use_pg_rewind", []string{"on", "on", "off"}},
	{"primary_hang_timeout", []string{"4s", "10s"}},
	{"standby_stall_timeout", []string{"4s", "10s"}},
	{"member_slots_ttl", []string{"30m", "30m", "5s"}},
}
