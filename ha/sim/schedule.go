package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// recoveryBound is how long a cluster has to become whole once faults stop.
const recoveryBound = 3 * time.Minute

// A Result is the outcome of one schedule.
type Result struct {
	Seed uint64
	// Violation is nil if every promise was kept.
	Violation *Violation
	// Limit, if set, is the stated limit of the promises that kept the
	// cluster from becoming whole.
	Limit         string
	Faults, Steps int
	// Recovery is how long the cluster took to become whole after the last fault.
	Recovery time.Duration
}

// Run runs the schedule of a seed.
func Run(seed uint64) Result { return runSchedule(seed, nil) }

// Replay runs the schedule of a seed and writes its story.
func Replay(seed uint64, out io.Writer) (Result, error) {
	var s story
	result := runSchedule(seed, &s)
	for _, line := range s.lines {
		if _, err := fmt.Fprintln(out, line); err != nil {
			return result, err
		}
	}
	return result, nil
}

// A schedule draws a cluster, its clients and its faults from a seed.
type schedule struct {
	*world
	Result
	// pace is the longest that clients wait between commits; zero while they rest.
	pace time.Duration
	// backups are the snapshots that etcd may be restored from.
	backups []store
}

func runSchedule(seed uint64, story *story) (result Result) {
	random := rand.New(rand.NewPCG(seed, 0x706762))
	size := pick(random, []int{1, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5})
	s := &schedule{world: newWorld(size, random), Result: Result{Seed: seed}}
	s.story = story
	defer func() {
		if cause := recover(); cause != nil {
			s.violate(panicked, "%v\n%s", cause, debug.Stack())
		}
		result = s.Result
		result.Violation, result.Limit, result.Steps = s.audit.violation, s.audit.limit, s.steps
	}()

	s.setUp()
	if s.oneIn(12) {
		s.gentleFaults()
	} else {
		s.roughFaults()
	}
	s.recover()
	return result
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (s *schedule) setUp() {
	s.tell(injected, "%d hosts", len(s.hosts))
	for _, c := range slices.Concat(liveChoices, fixedChoices) {
		value := c.values[0]
		if s.oneIn(2) {
			value = pick(s.rand, c.values)
		}
		s.set(c.name, value)
	}
	if s.oneIn(10) {
		s.set("primary_start_timeout", pick(s.rand, []string{"0s", "5s"}))
	}
	s.relaxIfAlone()
	s.etcd.seed()
	if h := pick(s.rand, s.hosts); s.oneIn(4) && len(s.hosts) > 2 {
		h.tags = pick(s.rand, []cluster.Tags{{SyncPriority: 1}, {FailoverPriority: 1}, {FailoverPriority: 2, SyncPriority: 2}})
		s.tell(injected, "%s is tagged %+v", h, h.tags)
	}
	for _, h := range s.hosts {
		h.hooked, h.pooled = s.oneIn(8), s.Seed%4 == 0
		h.walDelay = pick(s.rand, []time.Duration{0, 0, 0, 20 * ms, 600 * ms})
		s.after(s.between(0, 300*ms), nil, h.boot)
	}
	s.pace = pick(s.rand, []time.Duration{500 * ms, 2 * time.Second, 5 * time.Second})
	s.keepWriting()
}

// relaxIfAlone lifts strict mode where it would rightly block commits for ever.
func (s *schedule) relaxIfAlone() {
	if len(s.hosts) == 1 && s.etcd.keys.Settings.Strict {
		s.set("synchronous_mode_strict", "off")
	}
}

// keepWriting is the clients, who try every server, whatever /primary says.
func (s *schedule) keepWriting() {
	if s.pace > 0 {
		s.writeEverywhere()
		s.after(s.between(ms, s.pace), nil, s.keepWriting)
	}
}

func (s *schedule) writeEverywhere() {
	size := wal.LSN(recordSize)
	if s.mishap(100) {
		size = 2 << 20
	}
	for _, h := range s.hosts {
		h.server.commit(size)
	}
}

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

func (s *schedule) duration() time.Duration {
	longest := pick(s.rand, []time.Duration{100 * ms, time.Second, 4 * time.Second, 4 * time.Second, 10 * time.Second, 20 * time.Second})
	return time.Duration(s.rand.Int64N(int64(longest)))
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

// recover ends every fault and holds the cluster to becoming whole.
func (s *schedule) recover() {
	if s.audit.over() {
		return
	}
	s.tell(injected, "faults stop")
	s.rough = false
	s.healAll()
	s.keepResumed()
	if s.oneIn(3) {
		s.pace = 0
	}
	began := s.now
	if s.becomeWhole() {
		s.Recovery = s.now - began
	}
}

// keepResumed is the operator, undoing what a restored /config brings back.
func (s *schedule) keepResumed() {
	if s.etcd.keys.Settings.Paused || s.etcd.keys.Version.Config == 0 && slices.ContainsFunc(s.hosts, (*host).thinksPaused) {
		s.set("pause", "off")
	}
	s.relaxIfAlone()
	s.after(time.Second, nil, s.keepResumed)
}

func (h *host) thinksPaused() bool { return h.settings.Paused }

// becomeWhole runs until the cluster is whole and has shown it with a commit
// that reaches every node.
func (w *world) becomeWhole() bool {
	end := w.now + recoveryBound
	if record := w.audit.record; record != nil {
		if d := w.host(record.Leader.Name).data; d != nil && d.corrupt {
			end += w.etcd.keys.Settings.PrimaryStartTimeout // which it may be given, and never use
		}
	}
	for ; !w.audit.over(); w.runUntil(100*ms, nil) {
		switch {
		case w.whole() && w.commitsEverywhere():
			w.audit.unfenced = false
			return true
		case !w.rough && w.stranded():
			w.runUntil(5*time.Second, nil)
			if w.stranded() {
				w.excuse("the last leader lost its disk, and no node that may lead provably holds every commit")
			}
		case w.now >= end:
			w.violate(notWhole, "%s", w.explainFlaw())
		}
	}
	return false
}

func (w *world) commitsEverywhere() bool {
	commit := w.primary().server.commit(recordSize)
	lacks := func(h *host) bool { return h.data == nil || !h.data.applied.holds(commit) }
	return commit != nil && w.runUntil(time.Second, func() bool {
		return w.audit.owed.holds(commit) && !slices.ContainsFunc(w.hosts, lacks)
	}) && w.whole()
}
