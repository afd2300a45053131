package postgres

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// recoveryParameters are set only from a Setup and the recovery configuration.
var recoveryParameters = []string{
	"primary_conninfo", "primary_slot_name", "restore_command", "recovery_min_apply_delay",
	"archive_cleanup_command", "recovery_end_command", "promote_trigger_file",
	"recovery_target", "recovery_target_action", "recovery_target_inclusive", "recovery_target_lsn",
	"recovery_target_name", "recovery_target_time", "recovery_target_timeline", "recovery_target_xid",
}

// commandLineSettings are those that ALTER SYSTEM must not override.
func commandLineSettings(c *config.PostgreSQL) map[string]string {
	settings := map[string]string{"cluster_name": c.Scope}
	maps.Copy(settings, c.ClusterWide)
	settings["listen_addresses"] = strings.Join(c.ListenAddresses, ",")
	settings["port"] = strconv.Itoa(c.Port)
	settings["hot_standby"] = "on"
	// Every crash must be an exit, which the agent sees at once.
	settings["restart_after_crash"] = "off"
	return settings
}

// standbyList returns the synchronous_standby_names for a Setup. The
// configuration has the user's own only while synchronous_mode is off.
func standbyList(c *config.PostgreSQL, setup pgstate.Setup) string {
	return cmp.Or(setup.StandbyList, c.Parameters[listParameter])
}

// fileSettings returns what goes into postgresql.conf, given a vetted configuration.
func (s *Server) fileSettings(c *config.PostgreSQL, setup pgstate.Setup) (map[string]string, error) {
	settings := map[string]string{
		"wal_retrieve_retry_interval": "100ms",
		"tcp_user_timeout":            "10s",
		// One call in place of one for each file, before every crash recovery.
		"recovery_init_sync_method": "syncfs",
	}
	if setup.Role == cluster.RolePrimary {
		// Here it paces only the restarts of apply workers, each a connection to a publisher.
		settings["wal_retrieve_retry_interval"] = "1s"
	}
	maps.Copy(settings, c.Parameters)
	maps.Copy(settings, commandLineSettings(c))
	maps.Copy(settings, s.slotSettings(c, setup))
	settings["hba_file"], _ = listPath(c, "hba_file", hbaFile)
	settings["ident_file"], _ = listPath(c, "ident_file", identFile)
	settings[listParameter] = standbyList(c, setup)
	settings[usersListParameter] = ""
	if setup.StandbyList == "" {
		settings[usersListParameter] = standbyList(c, setup)
	}
	maps.Copy(settings, closingSettings(setup))

	// Empty values override whatever postgresql.base.conf says.
	maps.Copy(settings, map[string]string{
		"primary_conninfo": "", "primary_slot_name": "", "restore_command": "", "recovery_min_apply_delay": "0",
		"recovery_target": "", "recovery_target_lsn": "", "recovery_target_name": "", "recovery_target_time": "",
		"recovery_target_xid": "", "recovery_target_timeline": "latest",
	})
	copyRecovery := func(names ...string) {
		for _, name := range names {
			if value := c.Recovery[name]; value != "" {
				settings[name] = value
			}
		}
	}
	copyRecovery("archive_cleanup_command", "recovery_end_command")
	if setup.Upstream.Name == "" {
		settings["max_standby_archive_delay"], settings["max_standby_streaming_delay"] = "0", "0"
		return settings, nil
	}
	if setup.Awaited {
		// A new timeline needs a new segment, which takes long to fill with zeroes.
		settings["wal_init_zero"] = "off"
	}
	copyRecovery("recovery_min_apply_delay")
	settings["restore_command"] = restoreCommand(c.Recovery["restore_command"], setup, s.dir.SegmentSize())
	if setup.Upstream.ConnURL == "" {
		return settings, nil
	}
	keywords, err := s.upstreamKeywords(c, setup.Upstream)
	if err != nil {
		return nil, err
	}
	settings["primary_conninfo"] = pgbin.Conninfo(keywords)
	settings["primary_slot_name"] = setup.Upstream.Slot
	return settings, nil
}

func (s *Server) upstreamKeywords(c *config.PostgreSQL, upstream pgstate.Upstream) (map[string]string, error) {
	given, err := pgbin.Keywords(upstream.ConnURL, c.Replication)
	if err != nil {
		return nil, fmt.Errorf("the address of %s: %w", upstream.Name, err)
	}
	keywords := map[string]string{
		"connect_timeout": "5", "tcp_user_timeout": "10000",
		"keepalives": "1", "keepalives_idle": "5", "keepalives_interval": "2", "keepalives_count": "3",
	}
	maps.Copy(keywords, given)
	keywords["application_name"] = c.Name
	if c.Replication.Password != "" {
		// A server that was started by hand may have somebody's PGPASSWORD, which would outrank the file.
		keywords["passfile"], keywords["password"] = c.PGPass, ""
	}
	// PostgreSQL logs primary_conninfo, and has no other place for sslpassword.
	// So it gets the key unlocked, in a file as private as the password file.
	delete(keywords, "sslpassword")
	key, err := c.Replication.UnlockedKey()
	if err != nil {
		s.WarnSparingly("cannot open the replication role's key", "error", err.Error())
	}
	if key == nil {
		return keywords, nil
	}
	keywords["sslkey"] = c.PGPass + ".key"
	return keywords, writeSecret(keywords["sslkey"], string(key))
}

var valueUnescaper = strings.NewReplacer(`\\`, `\`, `''`, `'`, `\n`, "\n", `\r`, "\r")

func quote(value string) string { return pgbin.Quote(value) }
