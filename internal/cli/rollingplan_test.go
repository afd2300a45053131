package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestRollingPlan(t *testing.T) {
	changes := map[rune]map[string]cluster.Change{
		'+': {"max_connections": {Old: "90", New: "200"}},
		'-': {"max_wal_senders": {Old: "10", New: "5"}},
		'*': {"max_connections": {Old: "90", New: "200"}, "max_wal_senders": {Old: "10", New: "5"}},
		'm': {"max_replication_slots": {Old: "10", New: "5"}},
		'?': {},
	}
	verbs := map[stepKind]string{restartStandby: "", restartAfterReplay: "replayed:", restartLeader: "inplace:", switchOver: "switch:"}
	for _, c := range []struct {
		name string
		// pending has a key of changes for each of a, which leads, b and c.
		pending     string
		onlyPending bool
		alter       func(*cluster.View)
		want        string
	}{
		{name: "nothing pending", pending: "...", want: "b c switch:a"},
		{name: "nothing to do", pending: "...", onlyPending: true},
		{name: "a limit that need not match", pending: "mmm", want: "b c switch:a"},
		{name: "raised", pending: "+++", want: "b c switch:a"},
		{name: "lowered", pending: "---", want: "inplace:a replayed:b replayed:c"},
		{name: "opposite ways", pending: "***", want: "b c inplace:a replayed:b replayed:c"},
		{name: "Patroni does not say what", pending: "???", want: "b c inplace:a replayed:b replayed:c"},
		{name: "raising, resumed", pending: "+.+", onlyPending: true, want: "c switch:a"},
		{name: "lowering, resumed", pending: "..-", onlyPending: true, want: "replayed:c"},
		{name: "opposite ways, resumed", pending: "*-*", onlyPending: true, want: "c inplace:a replayed:b replayed:c"},
		{name: "the leader went first", pending: ".*.", onlyPending: true, want: "b replayed:b"},
		{name: "alone", pending: "+", want: "inplace:a"},
		{name: "paused", pending: "++", alter: func(v *cluster.View) { v.Settings.Paused = true }, want: "b inplace:a"},
		{name: "standby cluster", pending: "++", alter: func(v *cluster.View) { v.Settings.Remote.On = true }, want: "b inplace:a"},
		{name: "nofailover", pending: "++", alter: func(v *cluster.View) { v.Members[1].Tags = map[string]any{"nofailover": true} }, want: "b inplace:a"},
		{name: "no leader", pending: "++", alter: func(v *cluster.View) { v.Leader = "" }, want: "the cluster has no leader"},
		{name: "a member is down", pending: "++", alter: func(v *cluster.View) { v.Members[1].State = cluster.StateStopped }, want: "PostgreSQL is not running on b"},
	} {
		view := &cluster.View{Leader: "a", Settings: cluster.DefaultSettings()}
		for i, key := range c.pending {
			view.Members = append(view.Members, cluster.Member{
				Name: string(rune('a' + i)), State: cluster.StateRunning, PendingRestart: key != '.', PendingChanges: changes[key],
			})
		}
		if c.alter != nil {
			c.alter(view)
		}
		var words []string
		steps, err := planRollingRestart(view, c.onlyPending)
		for _, step := range steps {
			words = append(words, verbs[step.kind]+step.member)
		}
		if err != nil {
			words = append(words, fmt.Sprint(err))
		}
		if got := strings.Join(words, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
