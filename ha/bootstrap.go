package ha

import (
	"fmt"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// createClusterIfNone founds the cluster, if nobody has ever heard of one.
func (n *Node) createClusterIfNone() Decision {
	view, s := n.store.view, &n.server
	if n.memory.Record != nil {
		return Decision{}
	}
	if _, failed := s.failed.(Bootstrap); failed && s.retry.err != nil {
		return n.end(fmt.Errorf("cannot create the cluster: %w", s.retry.err))
	}
	// Nobody else has the data of a cluster that has never served.
	ownClaim := n.memory.Unborn && s.data.Condition == pgstate.Intact && view.SystemID == s.data.SystemID
	switch {
	case s.job != nil:
		return s.jobReason
	case (view.SystemID != "" || view.Version.Leader != 0) && !ownClaim:
		return troubled("waiting: etcd holds a cluster of this scope, but not who leads it; " +
			"start the member that led last, or choose another scope")
	case n.paused():
		return steady("the cluster is paused, and has not been created").endedBy(resumeCommand)
	case !n.hasLease():
		return busy("waiting for etcd")
	case n.store.settings.Remote.On && s.data.Condition == pgstate.Intact && !s.mayBePrimary():
		return n.claim(cluster.Quorum{}, busy("founding the standby cluster on my data"))
	case n.opts.CannotLead != "":
		return troubled("waiting for another member to create the cluster: %s", n.opts.CannotLead)
	case s.data.Condition == pgstate.Intact && !s.data.Standby:
		return n.claim(cluster.Quorum{}, busy("founding the cluster on my data"))
	case s.data.Condition != pgstate.Empty:
		return troubled("waiting for a primary to found the cluster: my data is a standby's")
	case !n.opts.MayBootstrap:
		return busy("waiting for another member to create the cluster: I have no bootstrap section")
	}
	for i := range view.Members {
		if member := &view.Members[i]; member.Name != n.opts.Name && member.Role != cluster.RoleUninitialized {
			return busy("waiting for %s, which has data, to found the cluster", member.Name)
		}
	}
	creating := busy("creating a new cluster")
	switch {
	case view.Version.Initialize == 0:
		n.propose(cluster.Reserve, n.store.lease.ID, nil)
		return busy("no cluster exists; asking for the right to create it")
	case view.InitializeLease != n.store.lease.ID:
		return busy("waiting for another member to create the cluster")
	}
	if n.store.settings.Remote.On {
		return n.run(Clone{From: n.remote()}, busy("cloning %s, to create the standby cluster", remoteName))
	}
	n.memory.Unborn = true
	if wait := n.rememberBefore(creating); wait.made() {
		return wait
	}
	return n.run(Bootstrap{}, creating)
}
