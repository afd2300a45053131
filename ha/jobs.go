package ha

import (
	"reflect"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// jobState is the job that is running, and the last kind that failed.
type jobState struct {
	job       Job
	jobID     uint64
	jobReason Decision
	jobAt     mono.Instant
	jobTerm   uint64
	failed    Job
	retry     retry
	// overtaken says that the server stopped, started or was promoted during the job, so what that learnt is out of date.
	overtaken bool
	// forewarned says that before_stop has run for the present server.
	forewarned bool
}

func sameKind(a, b Job) bool { return reflect.TypeOf(a) == reflect.TypeOf(b) }

// rewritesData reports whether a job works on the files of a stopped server.
func rewritesData(job Job) bool {
	switch job.(type) {
	case Bootstrap, Trim, Rewind, Clone:
		return true
	}
	return false
}

// blindsProbes reports whether a look at the server during a job would mislead.
func blindsProbes(job Job) bool {
	_, starting := job.(Start)
	return starting || rewritesData(job)
}

// interrupts reports whether next is worth cancelling the running job for.
func interrupts(next, running Job) bool {
	stop, stopping := next.(Stop)
	switch running := running.(type) {
	case Stop:
		return stopping && stop.Grace < running.Grace
	case Drain, DiscardOld:
		return !sameKind(next, running)
	case Rewind, Clone:
		return stopping
	case Bootstrap, Trim, Start:
		return false
	}
	return stopping
}

// run sees to it that a job runs. Rules call it at every step until the
// job's effect shows; it returns the decision that stands meanwhile.
func (n *Node) run(job Job, why Decision) Decision {
	s := &n.server
	if stop, stopping := job.(Stop); stopping && n.owesBeforeStop(stop.Grace) {
		job = BeforeStop
	}
	if s.job != nil && !interrupts(job, s.job) {
		return s.jobReason
	}
	if s.retry.err != nil && sameKind(job, s.failed) {
		why = troubled("%v: failed, and will be tried again: %v", why, s.retry.err)
		if n.before(s.retry.at) {
			return why
		}
	}
	if rewritesData(s.job) {
		s.described = false
	}
	switch job := job.(type) {
	case Start:
		n.owesStart = false
		s.running, s.promoted, s.data.Standby = true, job.AsPrimary, !job.AsPrimary
		s.seen, s.startedAt, s.answeredAt = pgstate.Observation{State: pgstate.Starting}, n.now, n.now
	case Promote:
		s.promoted, s.drained, s.setupTurn = true, false, 0
	case Configure, Drain, Stop:
		s.drained, s.setupTurn = false, 0
	}
	s.jobID++
	s.job, s.jobReason, s.jobAt, s.jobTerm, s.overtaken = job, why, n.now, n.term(), false
	s.changed = moment{n.turn, n.now}
	n.armGuard()
	n.do(Run{s.jobID, job})
	return why
}

func (e Done) applyTo(n *Node) {
	s := &n.server
	if e.ID != s.jobID {
		return // cancelled
	}
	job := s.job
	s.changed = moment{n.turn, n.now}
	if hook, ok := job.(Hook); ok {
		n.hookEnded(hook, e.Err)
	} else if e.Err != nil {
		if !sameKind(job, s.failed) {
			s.retry = retry{}
		}
		s.failed = job
		s.retry.record(n.now, e.Err, firstRetry(job), 30*time.Second)
	} else {
		if sameKind(job, s.failed) {
			s.retry = retry{}
		}
		n.jobSucceeded(job, &e)
	}
	if s.overtaken {
		s.described, s.drained, s.setupTurn = false, false, 0
	}
	if rewritesData(job) {
		s.described = false
		n.repairEnded(job, e.Err)
	}
	n.observe(&e.Observation)
	s.job, s.probedAt = nil, n.now
}

// owesBeforeStop is false of a kill, which no script may delay.
func (n *Node) owesBeforeStop(grace time.Duration) bool {
	return n.opts.BeforeStop && grace > 0 && n.server.running && !n.server.forewarned
}

func (n *Node) hookEnded(hook Hook, err error) {
	switch {
	case hook == BeforeStop:
		n.server.forewarned = true
	case err != nil:
		n.vetoPromotion(err)
	case n.lead != nil:
		n.lead.vetted, n.lead.aliveAt = true, n.now
	}
}

func firstRetry(job Job) time.Duration {
	if rewritesData(job) {
		return 500 * time.Millisecond
	}
	return 20 * time.Millisecond
}

func (n *Node) jobSucceeded(job Job, done *Done) {
	s := &n.server
	applied := func(setup pgstate.Setup) { s.setup, s.setupTurn = setup, n.turn }
	switch job := job.(type) {
	case Inspect:
		n.learnData(done.Data)
	case Start:
		applied(job.Setup)
	case Configure:
		applied(job.Setup)
	case Drain:
		applied(job.Setup)
		n.learnData(done.Data)
		s.drained = true
	case Promote:
		applied(job.Setup)
		n.learnData(done.Data)
	case DiscardOld:
		s.data.HasOld = false
	case ArmWatchdog:
		if l := n.lead; l != nil {
			l.armed, l.aliveAt = true, n.now
		}
	}
}

// term returns the remembered term, or zero.
func (n *Node) term() uint64 {
	if n.memory.Record == nil {
		return 0
	}
	return n.memory.Record.Term
}
