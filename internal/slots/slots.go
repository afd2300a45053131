// Package slots keeps replication slots on primaries and standbys alike: Tend a
// physical one for each other member, and a Keeper the logical ones and those that the
// configuration declares. It drops no slot that a user made, and does not talk to etcd.
package slots

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
)

// Tend makes the members' slots match keep, and drops the inactive slots of the
// members in drop. It returns the members of either list that still have a
// slot. A step that fails does not hold up the others.
func Tend(ctx context.Context, server *postgres.Server, keep []pgstate.Slot, drop []string) (kept []string, err error) {
	free, err := server.Dir().FreeWALSpace()
	if err != nil {
		return nil, fmt.Errorf("tend replication slots: %w", err)
	}
	permanent, err := memoryFile(server).Load()
	if err != nil {
		drop = nil // any of them may be permanent; the Keeper reports the error
	}
	err = server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		n, err := read(ctx, conn)
		if err != nil {
			return err
		}
		n.free, n.permanent = free, permanent
		var failures []error
		for _, s := range plan(n, keep, drop) {
			if s.warning != "" {
				server.WarnSparingly("giving up a replication slot", "slot", s.slot, "because", s.warning)
			}
			if err := apply(ctx, conn, n, s); err != nil {
				if _, refused := errors.AsType[*pgconn.PgError](err); refused && s.verb == create {
					server.WarnSparingly("cannot create a replication slot", "slot", s.slot, "error", err)
				}
				failures = append(failures, fmt.Errorf("%s slot %s: %w", s.verb, s.slot, err))
			}
		}
		kept = n.withSlots(keep, drop)
		return errors.Join(failures...)
	})
	return kept, err
}

func (n node) withSlots(keep []pgstate.Slot, drop []string) (members []string) {
	note := func(member string) {
		if s, exists := n.slots[pgstate.SlotName(member)]; exists && !s.foreign {
			members = append(members, member)
		}
	}
	for _, want := range keep {
		note(want.Member)
	}
	for _, member := range drop {
		note(member)
	}
	return members
}
