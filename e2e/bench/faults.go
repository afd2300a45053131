package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/ledger"
)

// A faultRun is what clients saw of one fault and its mending.
type faultRun struct {
	gap time.Duration
	// stalled says that writes had not resumed within the bound.
	stalled             bool
	lost, overlaps      int
	samePrimary, healed bool
}

// A faultSeries is all runs of one scenario on one system.
type faultSeries struct {
	scenario scenario
	system   system
	load     load
	runs     []faultRun
	err      error
}

// measure uses one cluster for as long as that heals.
func (s *faultSeries) measure(ctx context.Context, runs int, bound time.Duration) {
	for len(s.runs) < runs && s.err == nil {
		s.err = withCluster(ctx, s.system, lab.Options{Dynamic: s.scenario.dynamic, EtcdFlags: s.scenario.etcdFlags}, func(l *lab.Lab) (err error) {
			for sound := true; sound && len(s.runs) < runs; {
				sound, err = s.addRun(ctx, l, bound)
			}
			return err
		})
	}
}

// addRun reports whether the cluster is fit for another run.
func (s *faultSeries) addRun(ctx context.Context, l *lab.Lab, bound time.Duration) (sound bool, err error) {
	run, err := s.once(ctx, l, bound)
	if err != nil {
		return false, err
	}
	s.runs = append(s.runs, run)
	log.Printf("%s, %s, run %d: gap %s, %d lost, %d overlaps", s.system.name, s.scenario.name, len(s.runs), seconds(run.gap), run.lost, run.overlaps)
	if !run.healed || s.system.isPgbaton() && run.lost+run.overlaps > 0 {
		log.Print("the agents' last lines:\n", l.Postmortem())
		return false, nil
	}
	return true, nil
}

func (s *faultSeries) once(ctx context.Context, l *lab.Lab, bound time.Duration) (run faultRun, err error) {
	ctx, cancel := context.WithTimeout(ctx, bound+3*healTimeout)
	defer cancel()
	primary, err := s.prepare(ctx, l)
	if err != nil {
		return run, err
	}
	writes, stop, err := s.load.startWithLedger(ctx, l, primary, s.system.cycle())
	if err != nil {
		return run, err
	}
	defer stop()

	start := time.Now()
	if err := s.scenario.fault(ctx, l, primary); err != nil {
		return run, err
	}
	if s.scenario.rideOut > 0 {
		clock.Sleep(ctx, s.scenario.rideOut)
		if s.scenario.unaided {
			resumed, cancel := context.WithTimeout(ctx, bound)
			_, _ = writes.WaitAck(resumed, time.Now()) // if they never do, the gap shows it
			cancel()
		}
	} else {
		awaitSuccessor(ctx, writes, primary, bound)
		// A second writer, or a second pause, needs time to show.
		clock.Sleep(ctx, 2*time.Second)
	}
	mended := time.Now()
	for _, h := range l.Hosts {
		if err := h.Mend(ctx); err != nil {
			return run, err
		}
	}
	successor, notWhole := waitWhole(ctx, l)
	if ctx.Err() != nil {
		return run, ctx.Err()
	}
	if notWhole != nil {
		log.Printf("%s, %s: %v", s.system.name, s.scenario.name, notWhole)
		successor, _ = lab.Primary(ctx, l.Nodes)
	} else if _, err := writes.WaitAck(ctx, time.Now()); err != nil {
		return run, err
	}
	// The gap covers the mending too: a node's return must not stop writes.
	end := time.Now()
	writes.Stop()
	run = faultRun{gap: writes.LongestGap(start, end), overlaps: len(writes.Overlaps()), healed: notWhole == nil}
	run.stalled = s.scenario.rideOut == 0 && writes.LongestGap(start, mended) >= bound
	run.samePrimary = successor == primary && !hasSuccessor(writes, primary)
	if successor != nil {
		missing, err := writes.Missing(ctx, successor.Name)
		if err != nil {
			return run, err
		}
		run.lost = len(missing)
	}
	return run, nil
}

func (s *faultSeries) prepare(ctx context.Context, l *lab.Lab) (*lab.Host, error) {
	primary, err := waitWhole(ctx, l)
	if err != nil {
		return nil, err
	}
	if s.scenario.etcdLeader {
		return primary, primary.TakeEtcdLead(ctx)
	}
	return primary, primary.AvoidEtcdLead(ctx)
}

// cycle is the period of the system's loop, over which faults are spread.
func (s system) cycle() time.Duration {
	if _, tuned := s.dynamic["loop_wait"]; tuned || s.isPgbaton() {
		return time.Second
	}
	return 10 * time.Second
}

func awaitSuccessor(ctx context.Context, writes *ledger.Ledger, old *lab.Host, bound time.Duration) {
	for end := time.Now().Add(bound); ctx.Err() == nil && time.Now().Before(end) && !hasSuccessor(writes, old); {
		clock.Sleep(ctx, 100*time.Millisecond)
	}
}

func hasSuccessor(writes *ledger.Ledger, old *lab.Host) bool {
	for _, ack := range writes.Acks() {
		if ack.Durable && ack.Server != old.Name {
			return true
		}
	}
	return false
}

// A tally sums up a series.
type tally struct {
	gaps                                         []time.Duration
	lost, overlaps, samePrimary, healed, stalled int
}

func (s *faultSeries) tally() (t tally) {
	count := func(n *int, yes bool) {
		if yes {
			*n++
		}
	}
	for _, run := range s.runs {
		t.gaps, t.lost, t.overlaps = append(t.gaps, run.gap), t.lost+run.lost, t.overlaps+run.overlaps
		count(&t.samePrimary, run.samePrimary)
		count(&t.healed, run.healed)
		count(&t.stalled, run.stalled)
	}
	return t
}

// verdict is an error if pgbaton broke a promise, or could not be measured.
func (s *faultSeries) verdict() error {
	if !s.system.isPgbaton() {
		return nil
	}
	err := s.err
	if t := s.tally(); t.lost > 0 || t.overlaps > 0 || t.healed < len(s.runs) {
		err = errors.Join(err, fmt.Errorf("%d commits lost, %d overlaps, healed in %d of %d runs", t.lost, t.overlaps, t.healed, len(s.runs)))
	}
	if err != nil {
		return fmt.Errorf("pgbaton, %s: %w", s.scenario.name, err)
	}
	return nil
}
