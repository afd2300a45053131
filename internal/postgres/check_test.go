package postgres_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/postgres"
	"github.com/pgbaton/pgbaton/internal/postgres/postgrestest"
	"github.com/pgbaton/pgbaton/internal/procs"
)

func wantSQL(t *testing.T, n *postgrestest.Node, query, want string) {
	t.Helper()
	if got := n.SQL(query); got != want {
		t.Errorf("%s gives %q, not %q", query, got, want)
	}
}

var passwordRules = []string{"host all all 127.0.0.1/32 scram-sha-256", "host replication all 127.0.0.1/32 scram-sha-256"}

func TestFaultsAreRefusedOrLeftOut(t *testing.T) {
	a := postgrestest.Primary(t)
	a.Config.HBA = passwordRules
	a.Config.ClusterWide["max_connections"] = "50"
	reconfigure(a, pgstate.Setup{})

	faulty := map[string]string{}
	for _, c := range []struct{ name, value, want string }{
		{"work_men", "4MB", `did you mean "work_mem"`},
		{"synchronous_commit", "sometimes", "Available values"},
		{"timezone", "Mars", "invalid value"},
		{"work_mem", "1kB", "outside the valid range"},
		{"random_page_cost", "-1", "outside the valid range"},
		{"block_size", "1", "cannot be changed"},
		{"shared_preload_libraries", "pg_stat_statements, absent", `"absent"`},
		{"session_preload_libraries", "absent", `"absent"`},
		{"superuser_reserved_connections", "60", "must be less than"},
		{"shared_buffers", "7TB", "all the memory"},
		{"max_pred_locks_per_transaction", "2000000000", "shared memory"},
		{"ssl", "on", "server.crt"},
		{"unix_socket_directories", "/no/such/place", "cannot write"},
		{"hba_file", "/no/such/file", "cannot read"},
	} {
		changed := a.Config
		changed.Parameters = maps.Clone(a.Config.Parameters)
		changed.Parameters[c.name], faulty[c.name] = c.value, c.value
		if err := a.CheckChange(a.Ctx, changed); err == nil || !strings.HasPrefix(err.Error(), c.name+": ") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s = %s: got %v, want %q", c.name, c.value, err, c.want)
		}
	}
	changed := a.Config
	changed.HBA = []string{passwordRules[0], "hostssl all all all cert"}
	a.Must(a.CheckChange(a.Ctx, changed))
	changed.HBA = []string{"host all guest all rejct", "host all all all trust"}
	wantError(t, a.CheckChange(a.Ctx, changed), `line 1: invalid authentication method "rejct"`)
	changed.Ident = []string{"map alone"}
	wantError(t, a.CheckChange(a.Ctx, changed), "pg_ident: line 1")

	// All of it gets in anyway.
	a.Config = changed
	delete(faulty, "hba_file") // It is never left out.
	maps.Copy(a.Config.Parameters, faulty)
	a.Config.Parameters["app.sound"] = "yes"
	a.Config.Recovery["recovery_min_apply_delay"] = "soon"
	reconfigure(a, pgstate.Setup{})
	wantSQL(t, a, `SELECT current_setting('app.sound') || current_setting('work_mem')`, "yes64kB")
	a.Must(a.CheckConfig(a.Ctx))
	restart(a, pgstate.Setup{})
	wantSQL(t, a, `SHOW shared_preload_libraries`, "pg_stat_statements")
	wantSQL(t, a, `SHOW max_connections`, "50")
	wantSQL(t, a, `SELECT string_agg(DISTINCT auth_method, ',') FROM pg_hba_file_rules`, "scram-sha-256")
	_, err := a.Client()
	a.Must(err)

	// An old fault does not stand in the way of another change.
	changed.Parameters = maps.Clone(a.Config.Parameters)
	changed.Parameters["app.sound"] = "still"
	a.Must(a.CheckChange(a.Ctx, changed))
	changed.Parameters["pg_stat_statements.max"] = "many"
	wantError(t, a.CheckChange(a.Ctx, changed), "pg_stat_statements.max")
}

func TestRestartThatWouldFailIsRefused(t *testing.T) {
	a := postgrestest.Primary(t)
	a.Must(a.CheckConfig(a.Ctx))
	for setting, want := range map[string]string{"shared_preload_libraries = absent": `"absent"`, "shared_buffers = '7TB'": "all the memory"} {
		a.SQL(`ALTER SYSTEM SET ` + setting)
		wantError(t, a.CheckConfig(a.Ctx), want)
		a.SQL(`ALTER SYSTEM RESET ALL`)
	}
	hba := filepath.Join(a.Config.DataDir, "pg_hba.conf")
	a.Must(os.WriteFile(hba, []byte("\nhost all\n"), 0o600))
	wantError(t, a.CheckConfig(a.Ctx), "line 2")

	// With no sound file to keep, a broken list is cut short.
	a.Config.HBA = []string{passwordRules[0], "nonsense", "host all all all trust"}
	a.Config.ClusterWide = map[string]string{"wal_level": "logical", "max_prepared_transactions": "2"}
	restart(a, pgstate.Setup{})
	wantSQL(t, a, `SELECT string_agg(auth_method, ',') FROM pg_hba_file_rules`, "scram-sha-256,reject")

	a.SQL(`SELECT pg_create_logical_replication_slot('one', 'pgoutput'), pg_create_physical_replication_slot('two')`)
	a.SQL(`BEGIN; CREATE TABLE public.t (); PREPARE TRANSACTION 'p'`)
	a.Config.ClusterWide = map[string]string{"wal_level": "replica", "max_prepared_transactions": "0", "max_replication_slots": "1"}
	restart(a, pgstate.Setup{})
	awaitPending(a, changes{
		"wal_level": {Old: "logical", New: "replica"}, "max_prepared_transactions": {Old: "1", New: "0"}, "max_replication_slots": {Old: "2", New: "1"},
	})
}

func TestAgentAndReplicationKeepTheirAccess(t *testing.T) {
	sockets, err := os.MkdirTemp("", "s")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	a := postgrestest.Primary(t)
	a.Config.Superuser.Username = "admin" // Not the system user's name.
	a.SQL(`CREATE ROLE admin SUPERUSER LOGIN PASSWORD $$` + a.Config.Superuser.Password + `$$`)
	a.Config.HBA = []string{"host all,replication all 127.0.0.1/32 scram-sha-256"}
	reconfigure(a, pgstate.Setup{})
	a.Config.HBA = []string{"local all all reject", "host template1 all all reject"}
	for _, dir := range []string{sockets, ""} {
		a.Config.Parameters["unix_socket_directories"] = dir
		restart(a, pgstate.Setup{})
		a.Must(a.Configure(a.Ctx, pgstate.Setup{}))
		wantSQL(t, a, `SELECT string_agg(concat(database, user_name), ' ') FROM pg_hba_file_rules WHERE auth_method <> 'reject'`,
			`{postgres}{admin} {replication}{"repl icator"}`)
		if dir != "" {
			_, err = a.Client()
			wantError(t, err, "no pg_hba.conf entry")
		}
	}
	a.Standby(t, "b")
}

func TestFilesElsewhere(t *testing.T) {
	a := postgrestest.Primary(t)
	dir := t.TempDir()
	rules := passwordRules[0] + "\n"
	a.Must(os.WriteFile(filepath.Join(dir, "rules"), []byte(rules), 0o600))
	a.Must(os.WriteFile(filepath.Join(dir, "custom.conf"), []byte("work_mem = 9MB\ndata_directory = '/elsewhere'\n"), 0o600))
	a.Config.ConfigDir, a.Config.BaseName, a.Config.CustomConf = dir, "main", "custom.conf"
	a.Config.Parameters["hba_file"], a.Config.HBA = filepath.Join(dir, "rules"), []string{"host all all all trust"}
	a.Config.Parameters["synchronous_standby_names"] = "mine"
	restart(a, pgstate.Setup{})
	wantSQL(t, a, `SELECT current_setting('config_file') || current_setting('work_mem')`, filepath.Join(dir, "main.conf9MB"))
	wantSQL(t, a, `SELECT pg_read_file(current_setting('hba_file'))`, rules)
	awaitPending(a, nil)

	wantSQL(t, a, `SHOW synchronous_standby_names`, "mine")
	for _, list := range []string{"", "mine", "ours", ""} {
		a.Must(a.Configure(a.Ctx, pgstate.Setup{StandbyList: list}))
		if seen := a.Observe(a.Ctx).StandbyList; seen != list {
			t.Errorf("the rules asked for %q, and see %q", list, seen)
		}
	}
}

func TestRenamedPrograms(t *testing.T) {
	a := postgrestest.Primary(t)
	dir := t.TempDir()
	a.Config.BinNames = map[string]string{"postgres": "db-server", "pg_controldata": "db-control"}
	for program, name := range a.Config.BinNames {
		a.Must(os.Symlink(filepath.Join(a.Config.BinDir, program), filepath.Join(dir, name)))
	}
	a.Config.BinDir = dir
	restart(a, pgstate.Setup{})
	postmaster, err := procs.Postmaster(a.Config.DataDir)
	if err != nil || postmaster == nil {
		t.Fatalf("the postmaster was not recognised: %v", err)
	}
	defer postmaster.Close()
	a.Must(procs.Kill(a.Ctx, a.Config.DataDir))
	a.AwaitState(pgstate.Stopped)
}

func awkwardText(random *rand.Rand) string {
	pieces := []string{
		"'", "''", `"`, `\`, `\'`, `\\`, `\n`, `\0`, "\n", "\r", "\t", "\b", "\f", " ", "#", "=", ",", ";", "--", "/*", "$$", "$(id)", "`", "%", ":", "*",
		"é", "\u2028", "x", "port = 1", " host=elsewhere ", "include 'x'", " -c fsync=on", "LOG:  ",
	}
	var text strings.Builder
	for range 1 + random.IntN(6) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func TestValuesStayInTheirPlace(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	printable := func() string {
		return "n" + strings.Map(func(r rune) rune { return max(' ', min(r, '~')) }, awkwardText(random))
	}
	short := func(text string) string { return text[:min(len(text), 60)] }
	a := postgrestest.Primary(t)
	b := a.Standby(t, "b")
	for i := range 500 {
		a.Config.Parameters[fmt.Sprint("app.v", i)] = awkwardText(random)
	}
	a.Config.Scope = short(printable())
	asPrimary := pgstate.Setup{Role: cluster.RolePrimary}
	restart(a, asPrimary)
	wantSQL(t, a, `SHOW cluster_name`, a.Config.Scope)
	for i := range 500 {
		wantSQL(t, a, fmt.Sprint("SHOW app.v", i), a.Config.Parameters[fmt.Sprint("app.v", i)])
	}

	// A role's name and password pass through SQL, primary_conninfo and the password file.
	for i := range 5 {
		role := config.Role{Username: short(fmt.Sprint(i, printable())), Password: printable()}
		a.Config.Replication, a.Config.Rewind = role, config.Role{Username: short(fmt.Sprint("r", i, printable())), Password: awkwardText(random)}
		a.Config.HBA = passwordRules
		reconfigure(a, asPrimary)
		b.Config.Replication, b.Config.Name = role, short(printable())
		reconfigure(b, a.Following())
		a.Await(fmt.Sprintf("streaming as %q", role), func(o pgstate.Observation) bool {
			return len(o.Senders) == 1 && o.Senders[0].User == role.Username && o.Senders[0].Name == b.Config.Name
		})
		target, err := pgx.ParseConfig(a.Config.ConnURL)
		a.Must(err)
		target.User, target.Password = a.Config.Rewind.Username, a.Config.Rewind.Password
		a.Await("the rewind role", func(pgstate.Observation) bool {
			conn, err := pgx.ConnectConfig(a.Ctx, target)
			if err == nil {
				defer postgres.Disconnect(conn)
				_, err = conn.Exec(a.Ctx, `SELECT pg_read_binary_file('PG_VERSION')`)
			}
			return err == nil
		})
	}
}
