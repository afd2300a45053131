package sim

import (
	"slices"
	"time"
)

// roughFaults overlaps faults of a few kinds, and aims them at recovery.
func (s *schedule) roughFaults() {
	if !s.oneIn(10) && !s.becomeWhole() {
		return
	}
	s.rough = true
	kinds := s.pickKinds()
	for range 1 + s.rand.IntN(pick(s.rand, []int{6, 15, 40})) {
		if s.oneIn(8) || len(s.backups) == 0 {
			s.backups = append(s.backups, s.etcd.store)
		}
		if s.oneIn(2) {
			s.writeEverywhere()
			s.runUntil(s.between(0, 8*ms), nil)
		}
		if s.audit.over() {
			return
		}
		s.strike(kinds)
		s.writeEverywhere()
		s.bide()
	}
	s.runUntil(s.duration()/2, nil)
}

// pickKinds returns faults to draw from. With only a few kinds in a schedule,
// rare faults meet each other often.
func (s *schedule) pickKinds() []*fault {
	kinds := slices.Repeat([]*fault{findFault(pick(s.rand, []string{"crash", "isolate", "kill-postgres", "kill-agent"}))}, 4)
	share, weighted := pick(s.rand, []int{3, 8, 16}), s.oneIn(2)
	for i := range faults {
		if weight := 3; s.oneIn(share) {
			if weighted {
				weight = faults[i].weight
			}
			kinds = append(kinds, slices.Repeat([]*fault{&faults[i]}, weight)...)
		}
	}
	return kinds
}

func (s *schedule) strike(kinds []*fault) {
	s.Faults++
	switch s.rand.IntN(15) {
	case 14:
		s.operate(pick(s.rand, []string{"restart", "restart", "reinit", "failover"}), s.victim())
	case 0:
		c := pick(s.rand, liveChoices)
		s.set(c.name, pick(s.rand, c.values))
	case 1:
		s.switchOver(s.victim(), pick(s.rand, []string{"", pick(s.rand, s.hosts).name}))
	case 2:
		kind := pick(s.rand, kinds)
		for _, h := range s.hosts {
			s.injectForAWhile(kind, h)
		}
	default:
		s.injectForAWhile(pick(s.rand, kinds), s.victim())
	}
}

func (s *schedule) injectForAWhile(kind *fault, h *host) {
	s.etcd.backup = pick(s.rand, s.backups)
	o := s.inject(kind, h, pick(s.rand, s.hosts))
	s.after(s.duration(), nil, func() { s.heal(o) })
}

// victim favours the leader, the host that has just done something, and one
// that holds the last acknowledged commit.
func (s *schedule) victim() *host {
	switch choice := s.rand.IntN(4); {
	case choice == 0 && s.audit.record != nil:
		return s.host(s.audit.record.Leader.Name)
	case choice == 1 && s.mover != nil:
		return s.mover
	case choice == 2:
		for _, i := range s.rand.Perm(len(s.hosts)) {
			if h := s.hosts[i]; h.server != nil && h.data.tip.holds(s.audit.owed) {
				return h
			}
		}
	}
	return pick(s.rand, s.hosts)
}

// bide waits for the next fault: for a time, or for a step of the recovery.
func (s *schedule) bide() {
	switch s.rand.IntN(8) {
	case 0:
	case 1:
		s.runUntil(10*time.Second, func() bool { return s.primary() != nil && s.audit.record.Quorum.Acks > 0 })
	case 2, 3, 4:
		s.runUntil(s.duration()/2, nil)
	default:
		moves := s.moves + 1 + s.rand.IntN(16)
		s.runUntil(s.etcd.keys.Settings.FailoverTimeout*2, func() bool { return s.moves >= moves })
		s.runUntil(s.between(0, pick(s.rand, []time.Duration{ms, 10 * ms, 100 * ms})), nil)
	}
}
