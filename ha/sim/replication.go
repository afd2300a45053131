package sim

import (
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A link is a replication connection. Either end may go on believing in it
// after the other has let go.
type link struct {
	from, to *server
	upstream pgstate.Upstream
	// flushed and replayed are what the sender has been told.
	flushed, replayed wal.LSN
	// stuck says that the receiver asked for WAL which will never come.
	stuck bool
}

func (l *link) row(name string) pgstate.Sender {
	row := pgstate.Sender{Name: name, State: "streaming", Flushed: l.flushed, Replayed: l.replayed}
	if l.flushed == 0 {
		row.State = "startup"
	}
	return row
}

// hears reports whether word from a server's host, if only a reset, gets to s.
func (s *server) hears(other *server) bool {
	return !other.host.down && !other.host.frozen && s.w.reaches(other.host.index, s.host.index)
}

func (w *world) stirReplication() {
	for _, h := range w.hosts {
		s := h.server
		if s == nil {
			continue
		}
		for i, l := range s.senders {
			if l != nil && l.to.receiver != l && s.hears(l.to) {
				s.senders[i] = nil
			}
		}
		if s.state != pgstate.Primary && s.recovered && !s.receiving {
			s.receiving = true
			delay := w.between(ms/2, 3*ms)
			if s.receiver == nil {
				delay = w.between(5*ms, 100*ms)
			}
			if w.rough && h.walDelay > 0 {
				delay += w.between(0, h.walDelay)
			}
			if h.trickle > 0 && s.receiver != nil {
				delay += time.Second
			}
			w.after(delay, &s.process, s.receive)
		}
	}
}

func (s *server) disconnect() {
	s.receiver = nil
	s.w.stirReplication()
}

// receive is the WAL receiver.
func (s *server) receive() {
	s.receiving = false
	if l := s.receiver; l != nil && l.from.dead && s.hears(l.from) {
		s.receiver = nil
	}
	if s.state == pgstate.Primary || s.stopping || s.receiver == nil && !s.connect() {
		return
	}
	l, d := s.receiver, s.data
	if l.from.runs() && s.hears(l.from) && s.host.diskHung+s.host.diskFull == 0 {
		s.fetch(l)
	}
	if l.stuck && d.torn || l.flushed == d.tip.end && l.replayed == d.applied.end || !l.from.hears(s) {
		return
	}
	flushed, replayed := d.tip.end, d.applied.end
	s.w.after(s.w.between(ms/4, 2*ms), &l.from.process, func() {
		l.flushed, l.replayed = max(l.flushed, flushed), max(l.replayed, replayed)
		if slot := &l.from.data.slots[s.host.index]; l.upstream.Slot != "" {
			slot.keeps = max(slot.keeps, flushed)
		}
		l.from.release()
	})
}

// connect is done by the startup process, once it has run out of WAL.
func (s *server) connect() bool {
	h, d := s.w.host(s.setup.Upstream.Name), s.data
	if h == nil || !h.server.accepts() || !s.w.connected(h.index, s.host.index) || s.replayState() != pgstate.Starved {
		return false
	}
	source := h.server.data
	if source.systemID != d.systemID || source.tip.timeline.id() < d.newest.id() || source.oldest > d.tip.end ||
		s.setup.Upstream.Slot != "" && !source.slots[s.host.index].exists {
		return false
	}
	s.receiver = &link{from: h.server, to: s, upstream: s.setup.Upstream}
	h.server.senders[s.host.index] = s.receiver
	return true
}

// fetch takes what the sender has. A standby that is past the fork gets
// nothing, but goes on reporting its own position, which the sender believes.
func (s *server) fetch(l *link) {
	d, sent := s.data, l.from.data.tip
	follows := d.newest.seemsIn(sent.timeline.history)
	if sent.timeline.id() > d.newest.id() {
		d.newest = sent.timeline
	}
	l.stuck = true
	switch {
	case d.tip.holds(sent):
		l.stuck = false
	case !follows:
	case !sent.holds(d.tip):
		if d.tip.seemsIn(sent.timeline.history) {
			s.w.violate(divergence, "%s streams from %s, whose rows at %s are not its own", s.host, l.from.host, d.tip)
		}
	case d.torn && sent.after(d.tip).timeline != d.tip.timeline:
	default:
		l.stuck = false
		if sent.previous != d.tip && (s.host.trickle > 0 || s.w.oneIn(3)) {
			sent = sent.after(d.tip)
			s.w.stirReplication()
		}
		d.tip, d.torn = sent, false
		s.replay()
	}
}

// after returns the record that follows an earlier one in the log.
func (r *record) after(earlier *record) *record {
	for r.previous != earlier {
		r = r.previous
	}
	return r
}

// replay is the startup process.
func (s *server) replay() {
	if s.replaying {
		return
	}
	s.replaying = true
	delay := s.w.between(ms/2, 3*ms)
	if s.host.slowReplay > 0 {
		delay = s.w.between(500*ms, 2*time.Second)
	}
	s.w.after(delay, &s.process, func() {
		s.replaying = false
		d := s.data
		if !s.replayPaused {
			d.applied = d.tip
		}
		if s.state == pgstate.Starting && d.applied.holds(d.needs) {
			d.needs, s.state = nil, pgstate.Standby
			s.admit()
			s.w.stirReplication()
		}
		if s.receiver != nil && s.receiver.upstream != s.setup.Upstream && !s.replayPaused {
			s.disconnect()
		}
		if !s.receiving {
			s.receive()
		}
	})
}

func (s *server) drained() bool {
	return s.state == pgstate.Standby && s.receiver == nil && s.setup.Upstream.Name == "" && s.replayState() == pgstate.Starved
}

// tear leaves a standby with the first part of a record that its primary never finishes.
func (s *server) tear() {
	if s != nil && s.receiver != nil && s.receiver.from.data.tip == s.data.tip {
		s.data.torn = true
	}
}
