package sim

import (
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

func (w *world) switchOver(leader *host, candidate string) {
	w.tell(injected, "switchover %s %s", leader, candidate)
	leader.ask(ha.Asked{ID: w.nextSerial(), Request: ha.Switchover{Candidate: candidate}})
}

// operate makes one of an operator's other requests of a host.
func (w *world) operate(verb string, h *host) {
	w.tell(injected, "%s %s", verb, h)
	request := map[string]ha.Request{
		"restart": ha.Restart{}, "reinit": ha.Reinit{}, "failover": ha.Failover{}, "force-failover": ha.Failover{AcceptLoss: true},
	}[verb]
	if failover, ok := request.(ha.Failover); ok {
		handover := cluster.Handover{Candidate: h.name, Revision: w.etcd.change()}
		w.etcd.keys.Handover = handover
		w.after(10*time.Second, nil, func() {
			if w.etcd.keys.Handover == handover {
				w.etcd.keys.Handover = cluster.Handover{}
				w.etcd.change()
			}
		})
		if failover.AcceptLoss {
			w.audit.owed = w.audit.owed.common(h.data.tip).lastCommit()
		}
	}
	h.ask(ha.Asked{ID: w.nextSerial(), Request: request})
}
