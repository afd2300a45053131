package ha

import (
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// streamingStandby is b, which follows a on a timeline that began at 500.
func streamingStandby(published wal.LSN) Standing {
	return Standing{
		Member: &cluster.Member{Name: "b", Timeline: 2, ReplicationState: "streaming"},
		Status: &Status{
			Role: cluster.RoleReplica, State: cluster.StateRunning, Postgres: pgstate.Observation{State: pgstate.Standby},
			History: wal.History{{Timeline: 1}, {Timeline: 2, Begin: 500}},
		},
		View: &cluster.View{
			Leader: "a", Record: &cluster.Record{Quorum: cluster.Quorum{Voters: []cluster.Voter{{Name: "b"}, {Name: "c"}}, Acks: 1}},
			Members: []cluster.Member{{Name: "a", Timeline: 2, State: cluster.StateRunning}, {Name: "c", State: cluster.StateRunning}},
		},
		Published: map[string]wal.LSN{"cdc": published},
	}
}

func TestFormerLeadersPositionsPastTheForkAreNotFollowed(t *testing.T) {
	if !new(StatusWatch).IsCurrent(streamingStandby(500)) {
		t.Error("a position before the fork is distrusted")
	}
	var watch StatusWatch
	for range 2 {
		if watch.IsCurrent(streamingStandby(600)) {
			t.Error("an inherited position past the fork is trusted")
		}
	}
	if !watch.IsCurrent(streamingStandby(550)) {
		t.Error("the new leader's position is distrusted")
	}
}

func TestWhenAStandbyMayRestartForSlots(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*cluster.View)
		may    bool
	}{
		"one of two voters":    {func(*cluster.View) {}, true},
		"the last voter":       {func(v *cluster.View) { v.Record.Quorum.Voters = v.Record.Quorum.Voters[:1] }, false},
		"the last that runs":   {func(v *cluster.View) { v.Members[1].State = cluster.StateStopped }, false},
		"no voter":             {func(v *cluster.View) { v.Record.Quorum = cluster.Quorum{} }, true},
		"in a pause":           {func(v *cluster.View) { v.Settings.Paused = true }, false},
		"with no leader":       {func(v *cluster.View) { v.Leader = "" }, false},
		"in a switchover":      {func(v *cluster.View) { v.Handover.Revision = 1 }, false},
		"while another does":   {func(v *cluster.View) { v.Members[1].State = cluster.StateRestarting }, false},
		"on a former timeline": {func(v *cluster.View) { v.Members[0].Timeline = 3 }, false},
		"the synchronous standby, with a spare": {func(v *cluster.View) {
			v.Record.Mode, v.Record.Quorum.Voters = cluster.SyncOn, v.Record.Quorum.Voters[:1]
			v.Members[1].ReplicationState, v.Members[1].Agent = "streaming", &cluster.AgentStatus{
				Lag: &cluster.Lag{}, Slots: &cluster.SlotReport{Slots: []cluster.SlotStatus{{State: cluster.SlotReady}}},
			}
		}, true},
		"and one that has yet to restart": {func(v *cluster.View) {
			v.Record.Mode, v.Record.Quorum.Voters = cluster.SyncOn, v.Record.Quorum.Voters[:1]
			v.Members[1].ReplicationState, v.Members[1].Agent = "streaming", &cluster.AgentStatus{Lag: &cluster.Lag{}}
		}, false},
	} {
		s := streamingStandby(500)
		c.change(s.View)
		if may, err := s.MayRestartForSlots("demo"); may != c.may {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRestartsForOneSlotAreSpacedOutFromTheThird(t *testing.T) {
	now, tally := time.Unix(1e9, 0), RestartTally{}
	for _, wait := range []time.Duration{0, 0, recopyWait, 2 * recopyWait, 4 * recopyWait} {
		if now = now.Add(wait); !tally.Due(now) || wait > 0 && tally.Due(now.Add(-time.Second)) {
			t.Fatalf("restart %d is not due after exactly %v", tally.count+1, wait)
		}
		tally = tally.Add(now)
	}
	if now = now.Add(recopyMemory + time.Second); !tally.Add(now).Due(now) {
		t.Error("old restarts are not forgotten")
	}
}
