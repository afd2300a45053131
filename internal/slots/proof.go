package slots

import (
	"context"
	"maps"

	"github.com/pgbaton/pgbaton/internal/postgres"
)

// An xid is a transaction ID; zero is none.
type xid uint32

func (x xid) atMost(other xid) bool { return x != 0 && other != 0 && int32(x-other) <= 0 }

// A proof is progress towards knowing that the catalog rows which a copy needs
// still exist. Until this standby's feedback reached the primary, only the
// original slot kept them, and it may have moved on meanwhile.
type proof struct {
	// safeFrom is the oldest catalog_xmin for which no row has been vacuumed.
	safeFrom xid
	ready    bool
}

// updated takes the catalog_xmin of the copy, of the original, and of the slot that carries the feedback.
func (p proof) updated(copied, original, feedback xid) proof {
	if p.safeFrom == 0 && feedback.atMost(original) {
		p.safeFrom = original
	}
	p.ready = p.safeFrom.atMost(copied) && feedback.atMost(copied)
	return p
}

func (k *Keeper) noteCopies(n node, c Situation) {
	k.copies = map[string]slot{}
	for name, e := range k.known {
		s := n.slots[name]
		if declared, _ := c.declares(name); !e.Held || !s.kind.logical() || s.kind != declared || s.synced || s.lost {
			continue
		}
		switch p, wasCopy := k.proofs[name]; {
		case !c.Leads:
			k.copies[name], k.proofs[name] = s, p
		case wasCopy && !p.ready:
			k.server.Log().Warn("this node was promoted before its copy of a logical slot was known to be ready; "+
				"if tables were altered meanwhile, resynchronise the consumer", "slot", name)
		}
	}
	maps.DeleteFunc(k.proofs, func(name string, _ proof) bool { return k.copies[name].kind == kind{} })
}

// Doubt forgets which copies are ready. It is for when the standby's feedback has been interrupted.
func (k *Keeper) Doubt() {
	for name := range k.proofs {
		k.proofs[name] = proof{}
	}
}

// Prove finds out which copies have become ready. It asks the source only while one is not.
func (k *Keeper) Prove(ctx context.Context, source Source) error {
	unready := maps.Clone(k.copies)
	maps.DeleteFunc(unready, func(name string, _ slot) bool { return k.proofs[name].ready })
	if len(unready) == 0 {
		return nil
	}
	conn, err := source.connect(ctx)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(conn)
	originals, err := readSlots(ctx, conn)
	if err != nil {
		return err
	}
	var feedback xid
	for _, name := range source.Via {
		if s := originals[name]; s.holder != 0 && feedback == 0 {
			feedback = s.catalogXmin
		}
	}
	for name, s := range unready {
		if k.proofs[name] = k.proofs[name].updated(s.catalogXmin, originals[name].catalogXmin, feedback); k.proofs[name].ready {
			k.server.Log().Info("the copy of a logical slot is ready for a failover", "slot", name)
		}
	}
	return nil
}
