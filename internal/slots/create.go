package slots

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/postgres"
)

const (
	undefinedFile = "58P01"
	// creationInterval spaces the tries at a slot whose database or plugin is missing.
	creationInterval = 3 * time.Second
)

// inDatabase uses a connection of its own: a logical slot is reached only from
// its database, and work on it can take long.
func (k *Keeper) inDatabase(ctx context.Context, database string, use func(*pgx.Conn) error) error {
	conn, err := k.server.ConnectTo(ctx, database)
	if err != nil {
		return err
	}
	defer postgres.Disconnect(conn)
	return use(conn)
}

// beginCreating does not wait, since creation waits for every open transaction.
func (k *Keeper) beginCreating(name string) {
	if time.Since(k.attempts[name]) < creationInterval || !k.creating.CompareAndSwap(nil, &name) {
		return
	}
	k.attempts[name] = time.Now()
	wanted := k.known[name].Kind
	go func() {
		defer k.creating.Store(nil)
		err := k.inDatabase(k.life, wanted.Database, func(conn *pgx.Conn) error {
			_, err := conn.Exec(k.life, `SELECT pg_create_logical_replication_slot($1, $2) WHERE NOT pg_is_in_recovery()`, name, wanted.Plugin)
			return err
		})
		if err == nil {
			k.server.Log().Info("created a permanent slot", "slot", name)
		} else if k.life.Err() == nil {
			k.server.WarnSparingly("cannot create a permanent slot", "slot", name, "error", err)
		}
	}()
}
