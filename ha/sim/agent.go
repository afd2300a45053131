package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

const probeTimeout = time.Second

// An agent is one run of the loop around a Node.
type agent struct {
	process
	w    *world
	host *host
	node *ha.Node

	wakeAt   time.Duration
	decision ha.Decision
	status   ha.Status
	logged   string

	// watched is the change of etcd last sent to it, and seen the last that arrived.
	watched, seen uint64
	lease         cluster.LeaseID
	// renewAt is when the lease is next renewed; zero while it is being.
	renewAt    time.Duration
	leaseTTL   time.Duration
	publishing bool
	options    ha.Options
	job        *job
	inspected  *directory
	// underWay holds the actions of which there may be only one at a time.
	underWay struct{ write, refresh, probe, save, checkpoint, slots bool }
}

var agentStatus = &cluster.AgentStatus{}

func (h *host) startAgent() {
	w := h.w
	a := &agent{w: w, host: h, wakeAt: w.now, inspected: h.data}
	a.options = ha.Options{
		Name: h.name, APIURL: "http://" + h.name, ConnURL: "postgres://" + h.name,
		Run: w.nextSerial(), Tags: h.tags, MayBootstrap: true, StateDir: "its state directory",
		PrePromote: h.hooked, BeforeStop: h.hooked, NeedsWatchdog: h.watched, Pools: h.poolOptions(),
	}
	a.node = ha.New(a.options, h.memory, h.clock())
	h.agent = a
	w.tell(happened, "%s: the agent starts", h)
	if len(h.pauses) > 0 {
		a.step(ha.PausesRecalled{Pauses: h.pauses})
	}
	w.after(w.latency(), &a.process, a.keepLease)
	w.etcd.notify()
}

func (a *agent) send(d time.Duration, event ha.Event) {
	a.w.after(d, &a.process, func() { a.step(event) })
}

func (a *agent) step(event ha.Event) {
	if a.dead {
		return
	}
	w, h := a.w, a.host
	now := h.clock()
	out := a.node.Step(now, event)
	w.steps++
	if out.WakeAt <= now {
		w.violate(badAction, "%s asks to be woken at a time that is not in the future", h)
	}
	a.wakeAt, a.decision, a.status = h.when(out.WakeAt), out.Decision, a.node.Status()
	if w.story != nil {
		if text := out.Decision.String(); text != a.logged {
			a.logged = text
			w.tell(decided, "%s: %s", h, text)
		}
	}
	for _, action := range out.Actions {
		a.perform(action)
	}
	a.keepMemberKey()
}

func (a *agent) perform(action ha.Action) {
	w, h := a.w, a.host
	switch action := action.(type) {
	case ha.SetDeadline:
		h.setDeadline(action.Until)
	case ha.Send:
		a.report(w.host(action.To.Name), action.Report)
	case ha.Write:
		w.moves, w.mover = w.moves+1, h
		a.write(action.Write)
	case ha.Refresh:
		a.refresh()
	case ha.Probe:
		a.probe()
	case ha.Save:
		w.moves, w.mover = w.moves+1, h
		a.save(action.Memory)
	case ha.Checkpoint:
		a.checkpoint()
	case ha.TendSlots:
		a.tendSlots(action)
	case ha.SurveyPools, ha.PausePools, ha.ResumePools, ha.SavePauses:
		a.performOnPools(action)
	case ha.Run:
		w.moves, w.mover = w.moves+1, h
		a.run(action)
	case ha.Answer:
		w.tell(decided, "%s answers: %s", h, describeAnswer(action))
	case ha.Exit:
		h.killAgent()
		if action.Err != nil {
			w.tell(decided, "%s fails: %v", h, action.Err)
		} else {
			h.superviseAgent(w.between(50*ms, 300*ms))
		}
	default:
		w.violate(badAction, "the model has no action %T", action)
	}
}

func (a *agent) begin(underWay *bool, name string) {
	if *underWay {
		a.w.violate(badAction, "%s begins a second %s", a.host, name)
	}
	*underWay = true
}

func (a *agent) end(underWay *bool, event ha.Event) {
	*underWay = false
	a.step(event)
}

func (a *agent) report(to *host, report *ha.Report) {
	if to == nil || to.agent == nil {
		return
	}
	for range a.w.copies(a.host.index, to.index) {
		to.agent.send(a.w.latency(), ha.Heard{Report: report})
	}
}

func (a *agent) observe() pgstate.Observation {
	o := a.host.observe()
	o.DataLost = a.inspected != nil && a.inspected != a.host.data
	return o
}

func (a *agent) probe() {
	a.begin(&a.underWay.probe, "probe")
	o := a.observe()
	if o.State == pgstate.Silent {
		a.w.after(probeTimeout, &a.process, func() { a.end(&a.underWay.probe, ha.Probed{Observation: a.observe()}) })
		return
	}
	a.w.after(a.w.between(ms/2, 3*ms), &a.process, func() { a.end(&a.underWay.probe, ha.Probed{Observation: o}) })
}

// whenDiskMoves runs do after a disk operation, which a hung disk holds up.
func (a *agent) whenDiskMoves(takes time.Duration, do func()) {
	a.w.after(takes, &a.process, func() {
		if a.host.diskHung > 0 {
			a.whenDiskMoves(200*ms, do)
			return
		}
		do()
	})
}

func (a *agent) save(memory ha.Memory) {
	a.begin(&a.underWay.save, "save")
	a.whenDiskMoves(a.w.between(ms, 10*ms), func() {
		if a.host.diskFull > 0 {
			a.end(&a.underWay.save, ha.Saved{Err: errDiskFull})
			return
		}
		if a.host.memory = memory; a.w.mishap(60) {
			a.end(&a.underWay.save, ha.Saved{Err: errBadLuck}) // though it is on disk
			return
		}
		a.end(&a.underWay.save, ha.Saved{})
	})
}

func (a *agent) checkpoint() {
	a.begin(&a.underWay.checkpoint, "checkpoint")
	s := a.host.server
	var reloaded standbyList
	if s != nil {
		reloaded = s.list
	}
	a.whenDiskMoves(a.w.between(50*ms, 600*ms), func() {
		if !s.answers() || !s.checkpoint() {
			a.end(&a.underWay.checkpoint, ha.Checkpointed{Err: errNotRunning})
			return
		}
		// Only a reload from before the request is sure to have been obeyed.
		if s.list == reloaded {
			s.reloadCheckpointer()
		}
		a.end(&a.underWay.checkpoint, ha.Checkpointed{})
	})
}

func (a *agent) tendSlots(action ha.TendSlots) {
	a.begin(&a.underWay.slots, "round of slot changes")
	for _, kept := range action.Keep {
		if slices.Contains(action.Drop, kept.Member) {
			a.w.violate(badAction, "%s would both keep and drop the slot of %s", a.host, kept.Member)
		}
	}
	a.w.after(a.w.between(2*ms, 10*ms), &a.process, func() {
		s := a.host.server
		if !s.answers() {
			a.end(&a.underWay.slots, ha.SlotsTended{Err: errNotRunning})
			return
		}
		before := s.data.slots
		kept := s.tendSlots(action)
		for i, slot := range s.data.slots {
			if slot.exists && !before[i].exists {
				a.w.stirReplication()
			}
		}
		a.end(&a.underWay.slots, ha.SlotsTended{Kept: kept})
	})
}

func describeAnswer(answer ha.Answer) string {
	switch {
	case answer.Refused:
		return fmt.Sprintf("refused: %v", answer.Err)
	case answer.Err != nil:
		return fmt.Sprintf("failed: %v", answer.Err)
	case answer.Leader == "":
		return "done"
	}
	return "switched over to " + answer.Leader
}
