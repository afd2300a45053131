package slots

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// dropAnchor holds WAL and catalog rows from where the originals need them, for as long as the
// connection lasts. PostgreSQL begins a copy no earlier than what some slot on the standby holds,
// and waits for the original to pass that. The originals have kept the rows on the primary.
func (k *Keeper) dropAnchor(ctx context.Context, at slot) (*pgx.Conn, error) {
	conn, err := k.server.ConnectReplication(ctx)
	if err != nil {
		return nil, err
	}
	if err = k.holdBack(ctx, conn.PgConn(), at); err != nil {
		postgres.Disconnect(conn)
		return nil, fmt.Errorf("a copy needs one more free slot and WAL sender for a moment: %w", err)
	}
	return conn, nil
}

// holdBack plays a standby, whose feedback is the one way to set a slot's position and catalog_xmin.
func (k *Keeper) holdBack(ctx context.Context, conn *pgconn.PgConn, at slot) error {
	var end wal.LSN
	var next uint64
	if err := k.server.Chores().Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT (pg_last_wal_replay_lsn() - '0/0')::int8, pg_snapshot_xmax(pg_current_snapshot())::text::int8`).Scan(&end, &next)
	}); err != nil {
		return err
	}
	if err := conn.Exec(ctx, "CREATE_REPLICATION_SLOT "+anchorName+" TEMPORARY PHYSICAL").Close(); err != nil {
		return err
	}
	conn.Frontend().Send(&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s PHYSICAL %s", anchorName, end)})
	if err := conn.Frontend().Flush(); err != nil {
		return err
	}
	if answer, err := conn.ReceiveMessage(ctx); err != nil {
		return err
	} else if refusal, refused := answer.(*pgproto3.ErrorResponse); refused {
		return pgconn.ErrorResponseToPgError(refusal)
	}
	epoch := uint32((int64(next) + int64(int32(at.catalogXmin-xid(next)))) >> 32)
	position, _ := binary.Append([]byte{'r'}, binary.BigEndian, standbyStatus{Written: at.restart, Flushed: at.restart})
	horizon, _ := binary.Append([]byte{'h'}, binary.BigEndian, standbyFeedback{CatalogXmin: at.catalogXmin, CatalogEpoch: epoch})
	conn.Frontend().Send(&pgproto3.CopyData{Data: position})
	conn.Frontend().Send(&pgproto3.CopyData{Data: horizon})
	if err := conn.Frontend().Flush(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	return postgres.Poll(ctx, func() (bool, error) {
		n, err := k.look(ctx)
		return n.slots[anchorName].catalogXmin != 0, err
	})
}

// These are messages of the streaming replication protocol.
type (
	standbyStatus struct {
		Written, Flushed, Applied wal.LSN
		Clock                     int64
		WantsReply                bool
	}
	standbyFeedback struct {
		Clock        int64
		Xmin         xid
		Epoch        uint32
		CatalogXmin  xid
		CatalogEpoch uint32
	}
)
