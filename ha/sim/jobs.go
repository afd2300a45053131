package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/rewind"
)

var (
	errCancelled   = errors.New("cancelled")
	errBadLuck     = errors.New("input/output error")
	errDiskFull    = errors.New("no space left on device")
	errRunning     = errors.New("PostgreSQL is running")
	errNotRunning  = errors.New("PostgreSQL is not running")
	errNotStandby  = errors.New("PostgreSQL is not a standby")
	errNoData      = errors.New("the data directory cannot be used")
	errUnreachable = errors.New("the source cannot be reached")
	errTimeout     = errors.New("timed out")
	errLeaseGone   = errors.New("requested lease not found")
)

// jobPatience is how long a job waits on a server that does not answer.
const jobPatience = 10 * time.Second

// A job is a Run under way. It goes in stages, and may be cancelled or die
// with its agent between any two.
type job struct {
	*agent
	ha.Run
	began time.Duration
	ended bool
	data  pgstate.Data
}

func (a *agent) run(run ha.Run) {
	if a.w.story != nil {
		a.w.tell(happened, "%s: runs %T%+v", a.host, run.Job, run.Job)
	}
	if a.job != nil {
		a.job.end(errCancelled)
	}
	j := &job{agent: a, Run: run, began: a.w.now}
	a.job = j
	j.then(a.w.between(ms/2, 3*ms), j.begin)
}

func (j *job) then(d time.Duration, stage func()) {
	j.w.after(d, &j.process, func() {
		switch {
		case j.ended:
		case j.host.jobsHung > 0:
			j.then(200*ms, stage)
		default:
			stage()
		}
	})
}

func (j *job) end(err error) {
	j.ended, j.job = true, nil
	switch j.Job.(type) {
	case ha.Bootstrap, ha.Rewind, ha.Clone:
	default:
		if err == nil && j.w.mishap(60) {
			err, j.data = errBadLuck, pgstate.Data{} // though the work was done
		}
	}
	if err != nil {
		j.w.tell(happened, "%s: %T fails: %v", j.host, j.Job, err)
	}
	// The look that follows a job waits for a server that does not answer.
	var look time.Duration
	if _, inspected := j.Job.(ha.Inspect); inspected && j.observe().State == pgstate.Silent {
		look = probeTimeout
	}
	j.w.after(look, &j.process, func() {
		j.step(ha.Done{ID: j.ID, Err: err, Observation: j.observe(), Data: j.data})
	})
}

// await runs a stage once the server is ready for it.
func (j *job) await(ready func(*server) bool, stage func(*server)) {
	waited := j.w.now - j.began
	switch s := j.host.server; {
	case s == nil:
		j.end(errNotRunning)
	case ready(s):
		stage(s)
	case waited > jobPatience:
		j.end(errTimeout)
	default:
		j.then(2*ms+waited/4, func() { j.await(ready, stage) })
	}
}

func (j *job) begin() {
	switch spec := j.Job.(type) {
	case ha.Inspect:
		j.inspect(j.host.server == nil)
	case ha.Stop:
		j.stop(spec.Grace)
	case ha.ArmWatchdog:
		j.then(5*ms, j.armWatchdog)
	default:
		j.change()
	}
}

// armWatchdog fails as in the agent: the rules hear that the node cannot lead, and the job says nothing.
func (j *job) armWatchdog() {
	if j.doomed() {
		j.options.CannotLead = "the watchdog is unusable"
		j.send(0, ha.Reconfigured{Options: j.options})
	}
	j.then(ms, func() { j.end(nil) })
}

// doomed reports, once, that a scenario has asked for this job to fail.
func (j *job) doomed() bool {
	h := j.host
	if h.doomedJob == "" || fmt.Sprintf("%T", j.Job) != "ha."+h.doomedJob {
		return false
	}
	h.doomedJob = ""
	return true
}

// change begins a job that has to write to the disk.
func (j *job) change() {
	if j.w.mishap(60) && j.Job != (ha.Bootstrap{}) || j.doomed() {
		j.end(errBadLuck)
		return
	}
	switch spec := j.Job.(type) {
	case ha.Hook:
		j.then(j.w.between(5*ms, 500*ms), func() { j.end(nil) })
	case ha.Bootstrap:
		j.bootstrap()
	case ha.Start:
		j.start(spec)
	case ha.Configure:
		j.configure(spec.Setup, func() { j.end(nil) })
	case ha.Drain:
		j.configure(spec.Setup, j.drain)
	case ha.Promote:
		j.configure(spec.Setup, j.promote)
	case ha.Trim:
		j.onStopped(func(d *directory) { j.trim(d, spec) })
	case ha.Rewind:
		j.onStopped(func(d *directory) { j.rewind(d, spec) })
	case ha.Clone:
		j.clone(spec.From)
	case ha.DiscardOld:
		if d := j.host.data; d != nil {
			d.old = nil
			j.w.checkCopies(j.host, "discarding its old data")
		}
		j.end(nil)
	default:
		j.w.violate(badAction, "the model has no job %T", spec)
	}
}

func (j *job) inspect(still bool) {
	j.inspected = j.host.data
	j.data = j.inspected.describe(still)
	j.end(nil)
}

func (j *job) onStopped(stage func(*directory)) {
	switch h := j.host; {
	case h.server != nil:
		j.end(errRunning)
	case h.data == nil || h.data.broken:
		j.end(errNoData)
	default:
		stage(h.data)
	}
}

func (j *job) bootstrap() {
	j.then(j.w.between(300*ms, time.Second), func() {
		if j.host.data != nil {
			j.end(errNoData)
			return
		}
		j.host.initdb()
		j.end(nil)
	})
}

func (h *host) initdb() {
	d := &directory{id: h.newDataID(), systemID: fmt.Sprint(7000 + h.w.nextSerial()), clean: true}
	d.newest = newTimeline(1, nil, d.id)
	d.tip = &record{timeline: d.newest, end: segmentSize}
	d.applied, d.checkpointed = d.tip, d.newest
	h.data = d
}

func (j *job) start(spec ha.Start) {
	j.onStopped(func(*directory) {
		j.host.startServer(spec.Setup, spec.AsPrimary)
		j.then(j.w.between(ms, 5*ms), func() { j.end(nil) })
	})
}

func (j *job) stop(grace time.Duration) {
	s := j.host.server
	switch {
	case s == nil:
		j.end(nil)
		return
	case j.w.now-j.began >= grace:
		j.host.killServer(false)
	case s.runs():
		s.shutDown()
	}
	j.then(min(2*ms+(j.w.now-j.began)/4, 100*ms), func() { j.stop(grace) })
}

// configure signals the server, which reloads when it next runs, even if the
// job has ended by then.
func (j *job) configure(setup pgstate.Setup, next func()) {
	s := j.host.server
	if s == nil {
		j.end(errNotRunning)
		return
	}
	obeyedAt := never
	j.w.after(0, &s.process, func() { obeyedAt = j.w.now + s.reload(setup) })
	j.await(func(s *server) bool { return j.w.now > obeyedAt && s.lateList == s.list }, func(*server) { next() })
}

func (j *job) drain() {
	j.await(func(s *server) bool {
		if s.answers() && s.replayPaused {
			s.replayPaused = false
			s.replay()
		}
		return s.answers() && (s.drained() || s.state == pgstate.Primary)
	}, func(s *server) {
		if s.state == pgstate.Primary {
			j.end(errNotStandby)
			return
		}
		j.inspect(true)
	})
}

func (j *job) promote() {
	j.await((*server).answers, func(s *server) {
		j.w.after(j.w.between(15*ms, 60*ms), &s.process, s.promote)
		j.await(func(s *server) bool { return s.answers() && s.state == pgstate.Primary }, func(*server) { j.inspect(false) })
	})
}

func (j *job) trim(d *directory, spec ha.Trim) {
	kept := d.tip.upTo(spec.After.LSN)
	if !kept.holds(d.applied) {
		j.w.violate(divergence, "%s trims its WAL to %s, but its data files reflect %s", j.host, spec.After, d.applied)
		return
	}
	d.tip, d.torn = kept, false
	for d.newest.parent != nil && !d.newest.seemsIn(spec.History) {
		d.newest = d.newest.parent
	}
	j.w.checkCopies(j.host, "trimming")
	j.then(j.w.between(2*ms, 20*ms), func() { j.end(nil) })
}

// copyFrom runs a stage after a while, if the source has been there all along.
func (j *job) copyFrom(from pgstate.Upstream, takes time.Duration, stage func(*server)) bool {
	h := j.w.host(from.Name)
	reachable := func() bool { return h != nil && h.server.answers() && j.w.connected(h.index, j.host.index) }
	if !reachable() {
		j.then(j.w.between(5*ms, time.Second), func() { j.end(errUnreachable) })
		return false
	}
	source := h.server
	j.then(takes, func() {
		switch {
		case !reachable() || h.server != source:
			j.end(errUnreachable)
		case j.host.diskFull > 0:
			j.end(errDiskFull)
		default:
			stage(source)
		}
	})
	return true
}

func (j *job) rewind(d *directory, spec ha.Rewind) {
	if source := j.w.host(spec.From.Name).data; d.needs != nil || source != nil && source.oldest > spec.Fork.LSN {
		j.end(fmt.Errorf("%w: WAL that it needs is gone", rewind.ErrCannotRewind))
		return
	}
	began := j.copyFrom(spec.From, j.w.between(200*ms, 2*time.Second), func(s *server) {
		source := s.data
		fork := d.tip.common(source.tip)
		if source.checkpointed != source.tip.timeline || fork == nil || source.oldest > fork.end || d.oldest > fork.end {
			j.end(fmt.Errorf("%w: pg_rewind came out wrong", rewind.ErrCannotRewind))
			return
		}
		*d = directory{
			id: d.id, systemID: d.systemID, old: d.old, corrupt: d.corrupt, standby: true, oldest: source.oldest,
			tip: source.tip, applied: fork, needs: source.tip, newest: source.newest, checkpointed: source.checkpointed,
		}
		// The source may have been writing while its WAL was copied.
		if j.w.oneIn(3) && s.state == pgstate.Primary && s.write(recordSize, false) {
			d.needs = source.tip
		}
		j.end(nil)
	})
	if !began {
		return
	}
	if source := j.w.host(spec.From.Name).data; source.checkpointed != source.tip.timeline &&
		source.id == spec.Source.History.Tip().Creator && source.tip.timeline.id() == spec.Source.History.Tip().Timeline {
		j.w.violate(divergence, "%s runs pg_rewind before the first checkpoint of %s", j.host, spec.From.Name)
	}
	d.broken = true
	j.w.checkCopies(j.host, "rewinding")
}

func (j *job) clone(from pgstate.Upstream) {
	h := j.host
	if h.server != nil {
		j.end(errRunning)
		return
	}
	j.copyFrom(from, j.w.between(500*ms, 3*time.Second), func(s *server) {
		if s.state == pgstate.Primary && !s.checkpoint() {
			j.end(errUnreachable)
			return
		}
		source := s.data
		h.data = &directory{
			id: h.newDataID(), systemID: source.systemID, old: h.data, standby: true, oldest: source.oldest,
			tip: source.tip, applied: source.applied, needs: source.tip, newest: source.newest, checkpointed: source.checkpointed,
		}
		j.end(nil)
	})
}

// tendSlots returns the members whose slots exist.
func (s *server) tendSlots(action ha.TendSlots) []string {
	d := s.data
	for _, name := range action.Drop {
		if h := s.w.host(name); h != nil {
			d.slots[h.index] = slot{}
		}
	}
	var kept []string
	for _, wanted := range action.Keep {
		slot := &d.slots[s.w.host(wanted.Member).index]
		if !slot.exists && !wanted.Absent {
			slot.exists, slot.keeps = true, d.applied.end
		}
		if slot.exists {
			slot.keeps = max(slot.keeps, min(wanted.Needs, d.applied.end))
			kept = append(kept, wanted.Member)
		}
	}
	return kept
}
