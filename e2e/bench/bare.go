package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/clock"
)

// bareGaps times PostgreSQL's own part of a switchover: a fast shutdown, a promotion and a reload of the
// standbys, with everything prepared and nothing checked. It leaves the cluster unfit for its agents.
func bareGaps(ctx context.Context, l *lab.Lab, d load, runs int) (gaps []time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(runs)*healTimeout)
	defer cancel()
	primary, err := waitWhole(ctx, l)
	if err == nil {
		err = freezeAgents(ctx, l)
	}
	for err == nil && len(gaps) < runs {
		h := bareHandover{Lab: l, old: primary, heir: l.Others(primary)[0]}
		var gap time.Duration
		if gap, err = h.time(ctx, d); err == nil {
			log.Printf("bare PostgreSQL, switchover: gap %s", seconds(gap))
			gaps, primary = append(gaps, gap), h.heir
		}
	}
	return gaps, err
}

type bareHandover struct {
	*lab.Lab
	old, heir *lab.Host
	// sessions are opened beforehand, the heir's first.
	sessions []*pgconn.PgConn
}

func (h *bareHandover) time(ctx context.Context, d load) (time.Duration, error) {
	writes, stop, err := d.startWithLedger(ctx, h.Lab, h.old, time.Second)
	if err != nil {
		return 0, err
	}
	defer stop()
	defer func() {
		for _, session := range h.sessions {
			_ = session.Close(ctx)
		}
	}()
	if err := h.prepare(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := h.handOver(ctx); err != nil {
		return 0, err
	}
	if len(h.Nodes) > 2 { // otherwise commits wait for the old primary
		awaitSuccessor(ctx, writes, h.old, healTimeout)
	}
	if _, err := h.old.Start("sh", "-c", `touch "$1/standby.signal" && exec postgres -D "$1"`, "restart", h.DataDir); err != nil {
		return 0, err
	}
	if err := awaitStandbys(ctx, h.heir, len(h.Nodes)-1); err != nil {
		return 0, err
	}
	_, err = writes.WaitAck(ctx, time.Now())
	return writes.LongestGap(start, time.Now()), err
}

func (h *bareHandover) prepare(ctx context.Context) error {
	follow := fmt.Sprintf("ALTER SYSTEM SET primary_conninfo = 'host=%s user=%s password=%s'", h.heir.IP, lab.Superuser, lab.SuperuserPassword)
	_, err := h.heir.SQL(ctx, "ALTER SYSTEM SET primary_conninfo = ''",
		fmt.Sprintf("ALTER SYSTEM SET synchronous_standby_names = 'ANY %d (*)'", len(h.Nodes)/2))
	for _, node := range h.Others(h.heir) {
		_, followErr := node.SQL(ctx, follow, "ALTER SYSTEM SET primary_slot_name = ''", "ALTER SYSTEM SET wal_init_zero = off")
		err = errors.Join(err, followErr)
	}
	for _, node := range slices.Insert(h.Others(h.old, h.heir), 0, h.heir) {
		session, connectErr := node.Connect(ctx)
		if connectErr != nil {
			return connectErr
		}
		h.sessions = append(h.sessions, session)
	}
	_, checkpointErr := h.old.SQL(ctx, "CHECKPOINT")
	return errors.Join(err, checkpointErr)
}

func (h *bareHandover) handOver(ctx context.Context) error {
	if err := h.old.Signal(syscall.SIGINT, lab.Postmaster); err != nil {
		return err
	}
	// pg_ctl and pg_promote would look only ten times a second.
	for lock := h.old.Path(filepath.Join(h.DataDir, "postmaster.pid")); clock.Sleep(ctx, time.Millisecond); {
		if _, err := os.Stat(lock); err != nil {
			break
		}
	}
	errs := []error{h.sessions[0].Exec(ctx, `SELECT pg_reload_conf(), pg_promote(wait => false);
		DO $$ BEGIN WHILE pg_is_in_recovery() LOOP PERFORM pg_sleep(0.001); END LOOP; END $$`).Close()}
	for _, session := range h.sessions[1:] {
		errs = append(errs, session.Exec(ctx, "SELECT pg_reload_conf()").Close())
	}
	return errors.Join(errs...)
}
