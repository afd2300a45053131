package lab

import (
	"context"
	"fmt"
)

// SlotsReady returns an error unless the node is a primary with so many usable
// logical slots, and the standbys say that they have each of them ready.
func (h *Host) SlotsReady(ctx context.Context, count int, standbys ...*Host) error {
	status, err := h.Status(ctx)
	if err != nil {
		return err
	}
	originals := status.Slots
	if originals.Ready() != count || count > 0 && !originals.Originals {
		return fmt.Errorf("%s should lead with %d logical slots, but reports %+v", h, count, originals)
	}
	for _, standby := range standbys {
		if status, err = standby.Status(ctx); err != nil {
			return err
		}
		copies := status.Slots
		if risks := originals.AtRisk(copies); len(risks) > 0 {
			return fmt.Errorf("%d slots are not ready on %s, such as %s: %s", len(risks), standby, risks[0].Name, risks[0].Problem)
		}
		if count > 0 && (copies.Originals || copies.Timeline != originals.Timeline) {
			return fmt.Errorf("%s has not looked at its slots since it began to follow %s", standby, h)
		}
	}
	return nil
}
