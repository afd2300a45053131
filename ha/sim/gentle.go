package sim

import (
	"time"
)

// gentleFaults are those through which the primary must keep its role and its connections.
func (s *schedule) gentleFaults() {
	for range 1 + s.rand.IntN(2) {
		if !s.becomeWhole() {
			return
		}
		s.runUntil(time.Second, nil)
		primary, quorum := s.primary(), s.audit.record.Quorum
		server, standby := primary.server, pick(s.rand, s.hosts)
		s.Faults++
		switch choice := s.rand.IntN(7); {
		case choice == 0 && quorum.Acks > 0:
			s.inject(findFault("stop-etcd"))
			if s.runUntil(s.duration()/4, nil); standby != primary && quorum.Acks < len(quorum.Voters) && s.oneIn(2) {
				s.inject(findFault("crash"), standby)
			}
			s.runUntil(2*s.duration(), nil)
		case choice == 1:
			s.inject(findFault("restart-agent"), primary)
			s.inject(findFault("stop-agent"), primary) // for as long as it takes to upgrade
			s.runUntil(s.between(ms, s.etcd.keys.Settings.TTL/3), nil)
		case choice == 2 && s.etcd.keys.Settings.FailoverTimeout >= 2*time.Second:
			s.inject(findFault("kill-agent"), primary)
			s.runUntil(s.between(0, 300*ms), nil)
		case choice == 3:
			s.inject(findFault(pick(s.rand, []string{"delete-keys", "wipe-etcd", "garble-record", "edit-sync"})))
		case choice == 4:
			s.inject(findFault("use-up-connections"), primary)
			s.runUntil(2*s.duration(), nil)
		default:
			for _, h := range s.hosts {
				if h != primary && (h == standby || s.oneIn(2)) {
					s.inject(findFault(pick(s.rand, []string{"crash", "isolate", "freeze", "kill-postgres", "kill-agent", "stop-agent"})), h)
					s.runUntil(s.duration()/4, nil)
				}
			}
			s.runUntil(s.duration(), nil)
		}
		s.healAll()
		if s.runUntil(time.Second, nil); s.becomeWhole() && s.primary().server != server {
			s.violate(needlessFailover, "%s did not keep its role and its connections", primary)
		}
	}
}
