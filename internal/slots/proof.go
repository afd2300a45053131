package slots

import "github.com/pgbaton/pgbaton/internal/wal"

// An xid is a transaction ID; zero is none.
type xid uint32

func (x xid) atMost(other xid) bool { return x != 0 && other != 0 && int32(x-other) <= 0 }

// A proof is progress towards knowing that the catalog rows which a copy needs
// still exist. Until this standby's feedback reached the primary, only the
// original slot kept them, and it may have moved on meanwhile.
type proof struct {
	// xmin and confirmed are the original's, when the feedback was first seen to cover the copy.
	xmin      xid
	confirmed wal.LSN
	ready     bool
}

// updated takes the copy, the original, and the catalog_xmin of the slot that carries the feedback.
func (p proof) updated(copied, original slot, feedback xid) proof {
	switch {
	case copied.lost || copied.kind != original.kind || !feedback.atMost(copied.catalogXmin):
		return proof{}
	case p.xmin == 0:
		p.xmin, p.confirmed = original.catalogXmin, original.confirmed
	}
	p.ready = p.xmin.atMost(copied.catalogXmin) || p.xmin != 0 && copied.confirmed >= p.confirmed
	return p
}

// feedbackIn returns the catalog_xmin of the first of a primary's slots on a route that is in use.
func feedbackIn(slots map[string]slot, route []string) xid {
	for _, name := range route {
		if s := slots[name]; s.holder != 0 {
			return s.catalogXmin
		}
	}
	return 0
}
