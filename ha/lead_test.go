package ha

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

func TestOnlyAPromotedStandbyThatEnforcesItsListOpensEarly(t *testing.T) {
	promoted := func(list cluster.Quorum) *Node {
		n := &Node{lead: &leadership{record: &cluster.Record{Mode: cluster.SyncQuorum}, servingTurn: 1}}
		n.store.settings = cluster.DefaultSettings()
		n.lead.list, n.server.seen.State = list, pgstate.Primary
		n.server.setup.StandbyList, n.server.setupTurn = n.lead.standbyList(), 1
		return n
	}
	voters := cluster.NewQuorum([]cluster.Voter{{Name: "b", DataID: "b"}}, 1)
	if !promoted(voters).opening() {
		t.Error("it does not open while its voter attaches")
	}
	if promoted(cluster.Blocked).opening() {
		t.Error("it opens though no standby can confirm a commit")
	}
	for story, change := range map[string]func(*Node){
		"it is still a standby":             func(n *Node) { n.server.seen.State = pgstate.Standby },
		"its list may not be in force":      func(n *Node) { n.server.setupTurn = 0 },
		"commits may still skip the wait":   func(n *Node) { n.lead.wasEmpty = true },
		"the record may claim too much":     func(n *Node) { n.lead.drifted = true },
		"its voter has stayed away":         func(n *Node) { n.now = n.now.Add(n.timeout()) },
		"it may hold unacknowledged rows":   func(n *Node) { n.lead.closed = true },
		"it turns clients away":             func(n *Node) { n.server.setup.Closed = true },
		"it is creating the cluster":        func(n *Node) { n.lead.founding = true },
		"it is giving up the lead":          func(n *Node) { n.lead.ending = &parting{} },
		"its promotion is not known to end": func(n *Node) { n.lead.servingTurn = 0 },
	} {
		n := promoted(voters)
		if change(n); n.opening() {
			t.Errorf("it opens though %s", story)
		}
	}
}
