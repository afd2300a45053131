package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// SyncSlotsQuery synchronises the logical slots once. A promotion would wait for it.
const SyncSlotsQuery = `SELECT pg_sync_replication_slots()`

// SyncsSlots reports whether this release of PostgreSQL can synchronise logical slots.
func (s *Server) SyncsSlots() bool { return s.dir.Major()*10000 >= pgstate.SlotSyncVersion }

// slotSettings are what logical slots need to come through a failover. The user cannot override them.
func (s *Server) slotSettings(c *config.PostgreSQL, setup pgstate.Setup) map[string]string {
	settings := map[string]string{}
	if setup.KeepsSlots {
		settings["hot_standby_feedback"] = "on"
	}
	if !s.SyncsSlots() {
		return settings
	}
	if setup.SyncsSlots {
		settings["sync_replication_slots"] = "on"
	}
	// What every voter has is as safe as an acknowledged commit.
	if setup.Role == cluster.RolePrimary && c.UseSlots && c.ClusterWide["wal_level"] == "logical" && setup.StandbyList != "" {
		names := standbyNames(setup.StandbyList)
		for i, name := range names {
			names[i] = pgstate.SlotName(name)
		}
		settings["synchronized_standby_slots"] = strings.Join(names, ",")
	}
	return settings
}

// dismissConsumers disconnects those of logical slots: a shutdown would wait for each to confirm all that there is.
func (s *Server) dismissConsumers(ctx context.Context) {
	if s.config.Load().ClusterWide["wal_level"] != "logical" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lingerPatience)
	defer cancel()
	_ = s.admin.Do(ctx, func(conn *pgx.Conn) error { // the shutdown's own deadline deals with any that stay
		_, err := conn.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE slot_type = 'logical'`)
		return err
	})
}
