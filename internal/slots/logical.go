package slots

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// logicalState is what a Keeper knows of the logical slots beyond its register.
type logicalState struct {
	evidence evidence
	// said is what the log last had of each slot.
	said map[string]cluster.SlotStatus
	// link is a connection to the primary at linkURL, which was last asked at askedAt.
	link    *pgx.Conn
	linkURL string
	askedAt time.Time
	// The rest paces the work on PostgreSQL's synchronisation.
	syncFailures int
	syncAfter    time.Time
	syncedFor    uint64
	wokenAt      wal.LSN
	wakeFailures int
}

const (
	askTimeout = 2 * time.Second
	// lastingFailures is more than follow a failover.
	lastingFailures = 10
	// proofLife is the longest gap between looks at the primary over which feedback is taken to have lasted.
	proofLife = 30 * time.Second
)

// Note remembers the logical slots of another primary, so that this node would
// know if it lacked one. The server need not be running.
func (k *Keeper) Note(originals *cluster.SlotReport) error {
	if err := k.recall(); err != nil {
		return err
	}
	return k.enter(k.register.noting(originals))
}

// Keeps reports whether the cluster is known to have logical slots.
func (k *Keeper) Keeps() bool { return k.recall() == nil && len(k.register) > 0 }

// Knows reports whether a logical slot is known to have existed.
func (k *Keeper) Knows(name string) bool { return k.recall() == nil && k.register[name].Kind.logical() }

// Doubt forgets which copies are ready. It is for when the standby's feedback has been interrupted.
func (k *Keeper) Doubt() { clear(k.evidence.proofs) }

// surveyLogical fills in an outcome's report, and the steps that are left to take.
func (k *Keeper) surveyLogical(ctx context.Context, o *Outcome) error {
	n, c := o.node, o.situation
	var p logicalPlan
	if n.standby {
		k.askSource(ctx, n, c)
		p = planCopies(n, c, k.register, k.evidence)
		if o.MaySync = c.Originals != nil && !n.sparesOrphan(c.Originals); !o.MaySync {
			k.blame(p.steps, synchronise, syncHeldBack)
		}
	} else {
		k.unlink()
		k.Doubt()
		p = planOriginals(n, c, k.register)
	}
	if err := k.enter(p.next); err != nil {
		return err
	}
	o.steps = p.steps
	o.Report = &cluster.SlotReport{Timeline: c.Branch.Timeline, Originals: !n.standby, Slots: p.statuses}
	k.tell(o.Report)
	return nil
}

// tell logs what has changed, passing over the states that every new copy goes through.
func (k *Keeper) tell(report *cluster.SlotReport) {
	log, said := k.server.Log(), map[string]cluster.SlotStatus{}
	var ready []string
	for _, s := range report.Slots {
		was := k.said[s.Name]
		said[s.Name] = s
		switch {
		case s.Warning != was.Warning && s.Warning != "":
			log.Warn("a logical slot may not have come whole through the failover", "slot", s.Name, "because", s.Warning)
		case s.State == cluster.SlotReady && was.State != s.State && !report.Originals:
			delete(k.evidence.obstacles, s.Name)
			ready = append(ready, s.Name)
		case s.Problem == was.Problem, s.Problem == "", s.Problem == copyAwaited, s.Problem == copyUnproven, s.Problem == lacksFailover:
		case s.State == cluster.SlotLost:
			log.Warn("a logical slot is lost", "slot", s.Name, "because", s.Problem)
		default:
			k.server.WarnSparingly("a logical slot is not ready for a failover", "slot", s.Name, "because", s.Problem)
		}
	}
	if k.said = said; len(ready) > 0 {
		log.Info("copies of logical slots are ready for a failover", "slots", ready)
	}
}

// askSource reads the originals, unless PostgreSQL keeps the copies and all are ready.
func (k *Keeper) askSource(ctx context.Context, n node, c Situation) {
	e := &k.evidence
	e.live = nil
	needed := false
	for _, listed := range c.Originals.List() {
		s := n.slots[listed.Name]
		needed = needed || listed.State != cluster.SlotLost && (!s.synced || s.position() == 0 || s.kind.Type == "")
	}
	if !needed || c.Source == nil || c.Exempt != "" {
		k.unlink()
		return
	}
	live, err := k.readSource(ctx, c.Source)
	if err != nil {
		k.unlink()
		if _, refused := errors.AsType[*pgconn.PgError](err); refused && !c.Syncs {
			for _, listed := range c.Originals.List() {
				e.obstacles[listed.Name] = err.Error()
			}
		}
		return
	}
	if time.Since(k.askedAt) > proofLife {
		k.Doubt()
	}
	e.live, k.askedAt = live, time.Now()
	feedback, proofs := feedbackIn(live, c.Source.Via), map[string]proof{}
	for _, listed := range c.Originals.List() {
		// A copy that PostgreSQL is to replace would be gone for a moment.
		if s, exists := n.slots[listed.Name]; exists && !c.Syncs {
			proofs[listed.Name] = e.proofs[listed.Name].updated(s, live[listed.Name], feedback)
		}
	}
	e.proofs = proofs
}

func (k *Keeper) readSource(ctx context.Context, source *Source) (_ map[string]slot, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if k.link == nil || k.link.IsClosed() || k.linkURL != source.ConnURL {
		k.unlink()
		if k.link, err = source.connect(ctx); err != nil {
			return nil, err
		}
		k.linkURL = source.ConnURL
	}
	return readSlots(ctx, k.link)
}

func (k *Keeper) unlink() {
	if k.link != nil {
		postgres.Disconnect(k.link)
		k.link = nil
	}
}

// Mend takes the steps of an outcome that need no restart, and says whether a
// slot's state may have changed. One that fails does not hold up the others.
func (k *Keeper) Mend(ctx context.Context, o Outcome) (changed bool, err error) {
	advances := map[string][]step{}
	for _, s := range o.steps {
		var failure error
		switch s.verb {
		case advance:
			database := k.register[s.slot].Kind.Database
			advances[database] = append(advances[database], s)
			continue
		case protect:
			if failure = k.protect(ctx, s.slot); failure == nil {
				k.server.Log().Info("turned the failover option of a logical slot on", "slot", s.slot)
			}
		case remove, warn:
			failure = k.apply(ctx, o.node, s)
		default:
			continue
		}
		if changed = changed || failure == nil; failure != nil {
			err = errors.Join(err, fmt.Errorf("%s slot %s: %w", s.verb, s.slot, failure))
		}
	}
	for database, steps := range advances {
		err = errors.Join(err, k.advanceLogical(ctx, o.node, database, steps))
	}
	return k.keepSynchronised(ctx, o) || changed, err
}

func (k *Keeper) advanceLogical(ctx context.Context, n node, database string, steps []step) error {
	if !n.standby {
		// A primary's slot waits for the voters, and a consumer may want it meanwhile.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, syncPatience)
		defer cancel()
	}
	return k.inDatabase(ctx, database, func(conn *pgx.Conn) (failures error) {
		for _, s := range steps {
			// restart_lsn and catalog_xmin move freely only over WAL that was already
			// confirmed, so it is the second pass that releases WAL and rows.
			_, err := conn.Exec(ctx, `SELECT pg_replication_slot_advance($1, $2::text::pg_lsn) FROM generate_series(1, 2)
				WHERE pg_is_in_recovery() = $3`, s.slot, s.to.String(), n.standby)
			switch refusal, refused := errors.AsType[*pgconn.PgError](err); {
			case refused && refusal.Code == undefinedFile && n.standby:
				err = k.apply(ctx, n, step{verb: remove, slot: s.slot, warning: copyBroken})
			case refused && !n.standby:
				err = nil // its consumer has come back
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("advance slot %s: %w", s.slot, err))
			}
		}
		return failures
	})
}

// keepSynchronised reports whether it has had copies made.
func (k *Keeper) keepSynchronised(ctx context.Context, o Outcome) bool {
	n, c := o.node, o.situation
	if !n.standby || !n.syncing || !o.MaySync || !c.Syncs || c.Source == nil {
		return false
	}
	if shape := c.Originals.Shape(); shape != k.syncedFor {
		k.syncedFor, k.syncFailures, k.syncAfter, k.wokenAt = shape, 0, time.Time{}, 0
	}
	names := o.slotsTo(synchronise)
	if len(names) == 0 || time.Now().Before(k.syncAfter) {
		if n.end != k.wokenAt {
			ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
			defer cancel()
			k.wokenAt = n.end
			if err := k.wakeSync(ctx, n); err == nil {
				k.wakeFailures = 0
			} else if k.wakeFailures++; k.wakeFailures == lastingFailures {
				k.server.Log().Warn("the copies of logical slots stand still, and retain WAL", "error", err)
			}
		}
		return false
	}
	began := time.Now()
	if k.synchronise(ctx, o, names) == nil {
		k.syncFailures = 0
	} else if ctx.Err() == nil {
		// A try that fetched much WAL in vain is not repeated soon.
		k.syncAfter = time.Now().Add(max(time.Since(began), time.Second) << min(k.syncFailures, 4))
		k.syncFailures++
	}
	return true
}
