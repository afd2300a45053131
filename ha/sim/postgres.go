package sim

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A server is one run of PostgreSQL.
type server struct {
	process
	w    *world
	host *host
	data *directory
	// state is Starting, Standby or Primary.
	state     pgstate.State
	startedAt time.Duration
	// reign orders primaries by when they became one.
	reign       uint64
	suspendedAt mono.Instant
	// async says that it last took writes with synchronous_mode off.
	async bool
	// stopping turns clients away while WAL senders finish.
	stopping bool
	// sessions says that clients have got in. They stay, whatever the setup says later.
	sessions bool
	// recovered says that startup has got as far as it can without more WAL.
	recovered bool

	setup pgstate.Setup
	// list is the standby list in setup. Until the WAL senders have all
	// reloaded, some obey lateList instead.
	list, lateList standbyList
	// commitsWait is the checkpointer's idea of whether there is a list.
	commitsWait bool
	waiting     []*record
	// flushStuck says that a commit waits on a hung disk.
	flushStuck bool

	senders      [maxHosts]*link
	receiver     *link
	replayPaused bool
	// These say that an event is on its way.
	receiving, replaying bool
}

// A standbyList is a parsed synchronous_standby_names.
type standbyList struct {
	named [maxHosts]bool
	acks  int
}

func (w *world) parseStandbyList(text string) standbyList {
	if text == "" {
		return standbyList{}
	}
	list := standbyList{acks: 1}
	count, names, found := strings.Cut(strings.TrimPrefix(text, "ANY "), " (")
	if !found {
		return list
	}
	var err error
	if list.acks, err = strconv.Atoi(count); err != nil {
		w.violate(badAction, "PostgreSQL cannot read the standby list %s", text)
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(names, ")"), ",") {
		if h := w.host(strings.Trim(name, `"`)); h != nil {
			list.named[h.index] = true
		}
	}
	return list
}

func (h *host) startServer(setup pgstate.Setup, asPrimary bool) {
	w, d := h.w, h.data
	s := &server{w: w, host: h, data: d, state: pgstate.Starting, startedAt: w.now, setup: setup}
	s.list = w.parseStandbyList(setup.StandbyList)
	s.lateList, s.commitsWait = s.list, s.list.acks > 0
	if !d.standby {
		d.applied = d.tip
	}
	recovery := w.between(20*ms, 80*ms)
	if !d.clean {
		recovery += w.between(100*ms, 1500*ms)
	}
	d.standby, d.clean = !asPrimary, false
	h.server, h.childCrashed = s, false
	h.enforceDeadline()
	w.after(recovery, &s.process, func() {
		switch {
		case d.corrupt, h.diskFull > 0 && asPrimary, !asPrimary && !d.applied.seemsIn(d.newest.history):
			h.killServer(true)
		case asPrimary:
			s.becomePrimary(d.tip.timeline)
			d.checkpointed = d.tip.timeline
		default:
			s.recovered = true
			s.replay()
			w.stirReplication()
		}
	})
}

func (s *server) becomePrimary(t *timeline) {
	d := s.data
	if t.creator != d.id || d.needs != nil {
		s.w.violate(badAction, "%s writes on timeline %d, which it did not create", s.host, t.id())
	}
	s.state, s.reign = pgstate.Primary, s.w.nextSerial()
	d.standby, d.torn = false, false
	d.tip = &record{previous: d.tip, timeline: t, end: d.tip.end + recordSize}
	d.applied = d.tip
	s.w.tell(happened, "%s: PostgreSQL is a primary at %s", s.host, d.tip)
	s.admit()
	s.w.stirReplication()
}

// promote replays all that the server holds, and takes the first timeline
// number that it has no history file for.
func (s *server) promote() {
	if s.state != pgstate.Standby || s.stopping {
		return
	}
	if s.receiver != nil {
		s.disconnect()
	}
	d := s.data
	d.newest = newTimeline(d.newest.id()+1, d.tip, d.id)
	s.becomePrimary(d.newest)
}

func (s *server) admit() {
	s.sessions = s.sessions || !s.setup.Closed && s.state != pgstate.Starting
}

// takesWrites reports whether a client could commit, if only locally.
func (s *server) takesWrites() bool {
	return s != nil && s.state == pgstate.Primary && s.sessions && !s.stopping && s.runs()
}

// reload applies a setup as SIGHUP does: to each process in its own time. It
// returns how long the WAL senders will take.
func (s *server) reload(setup pgstate.Setup) time.Duration {
	w := s.w
	if setup.StandbyList != s.setup.StandbyList {
		s.list = w.parseStandbyList(setup.StandbyList)
		lag := w.between(ms, 5*ms)
		if w.oneIn(4) {
			lag = w.between(100*ms, 5*time.Second)
		}
		w.after(lag, &s.process, s.reloadCheckpointer)
	}
	// The startup process is the one that restarts the receiver.
	if s.receiver != nil && setup.Upstream != s.receiver.upstream && !s.replayPaused {
		s.disconnect()
	}
	s.setup = setup
	s.admit()
	s.release()
	w.stirReplication()
	senders := w.between(ms, 10*ms)
	w.after(senders, &s.process, func() { s.lateList = s.list })
	return senders
}

func (s *server) reloadCheckpointer() {
	s.commitsWait = s.list.acks > 0
	s.release()
}

// write flushes a record, if the disk lets it.
func (s *server) write(size wal.LSN, commit bool) bool {
	switch d := s.data; {
	case s.host.diskHung > 0:
		s.flushStuck = true
	case s.host.diskFull > 0:
		s.host.killServer(true)
	default:
		d.tip = &record{previous: d.tip, timeline: d.tip.timeline, end: d.tip.end + size, commit: commit}
		d.applied = d.tip
		s.w.stirReplication()
		return true
	}
	return false
}

// commit is a client's attempt to commit. It returns the record, if one was written.
func (s *server) commit(size wal.LSN) *record {
	if !s.takesWrites() || !s.write(size, true) {
		return nil
	}
	s.waiting = append(s.waiting, s.data.tip)
	s.release()
	return s.data.tip
}

// release acknowledges the commits that need wait no longer.
func (s *server) release() {
	done := 0
	for _, r := range s.waiting {
		if s.commitsWait && !s.confirmed(s.list, r.end) && !s.confirmed(s.lateList, r.end) {
			break
		}
		done++
	}
	if done > 0 {
		s.w.acknowledge(s, s.waiting[done-1])
		s.waiting = slices.Delete(s.waiting, 0, done)
	}
}

// confirmed goes by names and numbers alone, as PostgreSQL does.
func (s *server) confirmed(list standbyList, lsn wal.LSN) bool {
	acks := 0
	for i, l := range s.senders {
		if l != nil && list.named[i] && l.flushed >= lsn {
			acks++
		}
	}
	return list.acks > 0 && acks >= list.acks
}

func (s *server) checkpoint() bool {
	if s.state != pgstate.Primary || !s.write(recordSize, false) {
		return false
	}
	s.data.checkpointed = s.data.tip.timeline
	return true
}

// shutDown is a fast shutdown. A primary waits until its standbys have its last record.
func (s *server) shutDown() {
	if s.stopping {
		return
	}
	s.stopping, s.waiting = true, nil
	var finish func()
	written := s.state != pgstate.Primary
	finish = func() {
		written = written || s.checkpoint()
		behind := func(l *link) bool { return l != nil && l.flushed < s.data.tip.end }
		switch {
		case s.dead:
		case !written, s.state == pgstate.Primary && slices.ContainsFunc(s.senders[:], behind):
			s.w.after(10*ms, &s.process, finish)
		default:
			s.data.clean = s.data.standby || s.state == pgstate.Primary
			s.host.killServer(false)
		}
	}
	s.w.after(s.w.between(10*ms, 40*ms), &s.process, finish)
}

// answers reports whether the agent can run a query.
func (s *server) answers() bool { return s.accepts() && s.host.crowded == 0 }

func (s *server) accepts() bool {
	return s != nil && s.runs() && !s.stopping && s.state != pgstate.Starting
}

func (h *host) observe() pgstate.Observation {
	s := h.server
	switch {
	case s == nil:
		return pgstate.Observation{State: pgstate.Stopped, ChildCrashed: h.childCrashed, Detail: "it exited"}
	case !s.runs():
		return pgstate.Observation{State: pgstate.Silent, Detail: "timeout"}
	case s.stopping:
		return pgstate.Observation{State: pgstate.Refusing, Detail: "the database system is shutting down"}
	case s.state == pgstate.Starting:
		return pgstate.Observation{State: pgstate.Starting, Replay: s.replayState(), Replayed: s.data.applied.end &^ (segmentSize - 1)}
	case h.crowded > 0:
		return pgstate.Observation{State: pgstate.Refusing, Detail: "too many clients already"}
	}
	d := s.data
	o := pgstate.Observation{
		State: s.state, StartedAt: time.Unix(0, int64(s.startedAt)), Version: 170000,
		Timeline: d.tip.timeline.id(), StandbyList: s.setup.StandbyList,
	}
	if s.state == pgstate.Primary {
		o.Flushed, o.AwaitingFlush = d.tip.end, s.flushStuck && h.diskHung > 0
		o.Senders = make([]pgstate.Sender, 0, len(h.w.hosts)-1)
		for i, l := range s.senders {
			if l != nil {
				o.Senders = append(o.Senders, l.row(h.w.hosts[i].name))
			}
		}
		return o
	}
	o.Received, o.Replayed, o.Replay = d.tip.end, d.applied.end, s.replayState()
	if d.torn {
		o.Received = d.tip.end | (segmentSize - 1) + 1
	}
	o.Upstream, o.Streaming = s.setup.Upstream.Name != "", s.receiver != nil
	return o
}

func (s *server) replayState() pgstate.Replay {
	switch {
	case s.replayPaused:
		return pgstate.Paused
	case s.recovered && s.data.applied == s.data.tip:
		return pgstate.Starved
	}
	return pgstate.Working
}
