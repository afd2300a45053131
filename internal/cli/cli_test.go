package cli

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

const (
	ourLeader     = `"role":"primary","pgbaton":{"version":"9.9","doing":"leading","settled":true,"outlook":{"successors":"b","reason":"it is asynchronous","remedy":"mend it"}}`
	ourStandby    = `"role":"replica","pgbaton":{"settled":true}`
	patroniMember = `"role":"replica"`
)

const prettyTable = `+ Cluster: demo (42) +---------+-----------+----+-------------+-----+------------+-----+-------+
| Member | Host      | Role    | State     | TL | Receive LSN | Lag | Replay LSN | Lag | Tags  |
+--------+-----------+---------+-----------+----+-------------+-----+------------+-----+-------+
| a      | a.invalid | Leader  | running   |  1 |             |     |            |     |       |
| b      | b.invalid | Replica | streaming |  1 |       0/100 |   0 |       0/10 |   3 | dc: x |
+--------+-----------+---------+-----------+----+-------------+-----+------------+-----+-------+
 b: catching up (25%, 1 of 4 MiB)
`

func TestReading(t *testing.T) {
	f := newFixture(t)
	f.member("a", ourLeader, httptest.NewServer)
	f.member("b", `"replication_state":"streaming","receive_lsn":256,"replay_lsn":16,"tags":{"dc":"x"},
		"pgbaton":{"doing":"catching\nup","lag":{"replay_bytes":3000000},"progress":{"done_bytes":1048576,"total_bytes":4194304}}`, httptest.NewServer)
	f.put("history", `[[1,9007199254740993,"why"]]`)
	f.try(
		trial{args: "list demo", want: prettyTable},
		trial{args: "list demo -f tsv", want: "demo\tb\tb.invalid\tReplica\tstreaming\t1\t0/100\t0\t0/10\t3\t{dc: x}\n"},
		trial{args: "list demo -f json", want: `[{"Cluster": "demo", "Host": "a.invalid", "Member": "a", "Role": "Leader", "State": "running", "TL": 1}, {`},
		trial{args: "list demo -f yaml", want: "  Replay Lag: 3\n"},
		trial{args: "list demo -e", want: "| Pending restart | Pending restart reason | Scheduled restart | Tags  |"},
		trial{args: "list other", want: "+ Cluster: other (uninitialized) "},
		trial{args: "list", want: "no cluster is named", code: 1},
		trial{args: "list demo -f xml", want: "choose pretty", code: 2},
		trial{args: "list demo --group 1", want: "Citus", code: 2},
		trial{args: "nonsense", want: "unknown command", code: 2},
		trial{args: "version demo a", want: "\n\na: pgbaton 9.9 PostgreSQL 17.10\n"},
		trial{args: "version demo z", want: `no live member named "z"`, code: 1},
		trial{args: "history demo -f yaml", want: "- LSN: 9007199254740993\n  Reason: why\n  TL: 1\n"},
		trial{args: "explain demo", want: "b would take over, but could lose commits (0 bytes behind now): it is asynchronous\n    remedy: mend it\n"},
		trial{args: "explain demo -f tsv", want: "demo\ta\tLeader\trunning\tleading\t\tb\tFalse\tit is asynchronous\tmend it\t\t\n"},
		trial{args: "explain demo -f yaml", want: "  lossless: false\n"},
		trial{args: "dsn demo", want: "host=a.invalid port=5432\n"},
		trial{args: "dsn demo -r standby", want: "host=b.invalid"},
		trial{args: "dsn demo -r standby-leader", want: "has no standby-leader", code: 1},
		trial{args: "dsn demo -r any -m a", code: 2},
		trial{args: "query demo", want: "command file", code: 2},
		trial{args: "show-config demo", want: "postgresql:\n  parameters:\n    jit: \"off\"\nttl: 30\n"},
		trial{args: "show-config other", want: "has no configuration", code: 1},
		trial{args: "__complete restart d", want: "demo\n:4\n"},
		trial{args: "__complete restart demo b", want: "b\n:4\n"},
		trial{args: "__complete failover demo --candidate b", want: "b\n:4\n"},
		trial{args: "__complete flush demo s", want: "switchover\n:4\n"},
	)

	f.member("b", `"tags":{"replicatefrom":"c"},"pending_restart":true,"pending_restart_reason":{"port":{"old_value":"1","new_value":"2"}},
		"scheduled_restart":{"schedule":"soon"}`, httptest.NewServer)
	f.member("c", patroniMember, httptest.NewServer)
	f.member("d", `"tags":{"replicatefrom":"d"}`, httptest.NewServer)
	f.put("failover", `{"leader":"a","member":"c","scheduled_at":"2100-01-01T00:00:00+01:00"}`)
	f.try(
		trial{args: "list demo -f tsv", want: "\t*\tport: 1->2\tsoon\t{replicatefrom: c}\n"},
		trial{args: "list demo", want: "+\n Switchover scheduled at: 2100-01-01T00:00:00+01:00\n                    from: a\n                      to: c\n"},
		trial{args: "topology demo", want: "|\n|   + b  | b.invalid"},
		trial{args: "topology demo", want: "| {replicatefrom: c} |\n| + d "},
	)
}

func TestRequestsToMembers(t *testing.T) {
	f := newFixture(t)
	leader := f.member("a", ourLeader, httptest.NewServer)
	f.member("b", patroniMember, httptest.NewServer)
	const later = "2100-01-01T00:00:00+01:00"
	f.try(
		trial{args: "switchover demo --force", requests: `a POST /switchover {"leader":"a"} s3cret`},
		trial{args: "switchover demo", input: "\nb\n2100-01-01 00:00+01\nwhat\ny\n",
			requests: `a POST /switchover {"leader":"a","candidate":"b","scheduled_at":"` + later + `"} s3cret`},
		trial{args: "switchover demo", input: "\nb\n\n\n", want: "declined", code: 1},
		trial{args: "switchover demo", want: "--force", code: 1},
		trial{args: "switchover demo --force --leader b", want: `the leader is "a"`, code: 1},
		trial{args: "switchover demo --force --scheduled 2001-01-01", want: "in the past", code: 1},
		trial{args: "switchover demo --force --scheduled tomorrow", want: "cannot read", code: 1},
		trial{args: "switchover other --force", want: "has no leader", code: 1},
		trial{args: "restart demo b --timeout 5", input: "\ny\n17.2\n", want: "Success: restart on member b",
			requests: `b POST /restart {"postgres_version":"17.2","timeout":"5"}`},
		trial{args: "restart demo --force", refusals: map[string]string{"a": "503 busy"}, code: 1,
			want: "Failed: restart for member a, status code=503, (busy)\nSuccess", requests: "a POST /restart {} s3cret\nb POST /restart {}"},
		trial{args: "restart demo -r replica --any --pending --force", refusals: map[string]string{"b": "503 restart conditions are not satisfied"},
			want: "Skipped", requests: `b POST /restart {"restart_pending":true}`},
		trial{args: "restart demo b --force --scheduled " + later, refusals: map[string]string{"b DELETE": "404 none"},
			requests: "b DELETE /restart\n" + `b POST /restart {"schedule":"` + later + `"}`},
		trial{args: "restart demo b z --force", want: `no live member named "z"`, code: 1},
		trial{args: "restart demo b --rolling", code: 2},
		trial{args: "reload demo -r leader", input: "y", want: "Reload request received for member a", requests: "a POST /reload s3cret"},
		trial{args: "reinit demo --force", want: "no member is named", code: 1},
		trial{args: "reinit demo a --force", want: "is the leader", code: 1},
		trial{args: "reinit demo", input: "b\ny\ny\n", refusals: map[string]string{"b POST /reinitialize {}": "503 a copy already in progress"},
			want: "Success", requests: "b POST /reinitialize {}\n" + `b POST /reinitialize {"force":true}`},
		trial{args: "flush demo b restart", input: "y\n", want: "Success", requests: "b DELETE /restart"},
		trial{args: "flush demo switchover", want: "No pending scheduled switchover"},
		trial{args: "flush demo b", code: 2},
		trial{args: "pause demo", want: "Success: cluster management is paused", requests: `a PATCH /config {"pause":true} s3cret`},
		trial{args: "resume demo", want: "not paused", code: 1},
		trial{args: "promote-cluster demo --force", want: "not a standby cluster", code: 1},
		trial{args: "demote-cluster demo --primary-slot-name s --force", want: "give --host", code: 1},
	)

	leader.Close()
	f.try(
		trial{args: "pause demo", want: "Success", requests: `b PATCH /config {"pause":true}`},
		trial{args: "reload demo a --force", want: "Failed: reload for member a (no answer", code: 1},
		trial{args: "switchover demo --force --scheduled " + later, want: "Switchover scheduled at: " + later},
		trial{args: "flush demo switchover", want: "Success", requests: "b DELETE /switchover"},
	)
}

func TestRollingRestartStopsAtTheFirstFailure(t *testing.T) {
	f := newFixture(t)
	f.member("a", ourLeader, httptest.NewServer)
	f.member("b", ourStandby, httptest.NewServer)
	f.member("c", ourStandby, httptest.NewServer)
	f.try(trial{args: "restart demo --rolling --force", refusals: map[string]string{"b": "503 it does not start"}, code: 1,
		want: "step 1 of 3 (restart standby b) failed", requests: "b POST /restart {} s3cret"})
}

func TestLossyFailoverNeedsConsent(t *testing.T) {
	const plain, consenting = `b POST /failover {"candidate":"b"}`, `b POST /failover {"candidate":"b","accept_data_loss":true}`
	f := newFixture(t)
	f.member("b", ourStandby, httptest.NewServer)
	lossy := map[string]string{plain: "412 this failover could lose acknowledged commits: it is behind"}
	f.try(
		trial{args: "failover demo --force", want: "needs a candidate", code: 1},
		trial{args: "failover demo --candidate b --force", input: "accept data loss\n", refusals: lossy, want: "it is behind", code: 1, requests: plain + " s3cret"},
		trial{args: "failover demo", input: "b\ny\ny\n", refusals: lossy, want: "nothing was changed", code: 1, requests: plain + " s3cret"},
		trial{args: "failover demo", input: "b\ny\naccept data loss\n", refusals: lossy, requests: plain + " s3cret\n" + consenting + " s3cret"},
	)
	f.member("b", patroniMember, httptest.NewServer)
	f.try(
		trial{args: "failover demo --candidate b --force", want: "replication is asynchronous", code: 1},
		trial{args: "failover demo --candidate b --force --accept-data-loss", requests: consenting},
	)
	f.put("config", `{"synchronous_mode":true}`)
	f.put("sync", `{"leader":"a","sync_standby":"c"}`)
	f.try(trial{args: "failover demo", input: "b\ny\ny\n\n", want: "to the asynchronous node b", code: 1})
	f.put("sync", `{"leader":"a","sync_standby":"b"}`)
	f.try(trial{args: "failover demo --candidate b --force", requests: plain})
}

func TestEditConfig(t *testing.T) {
	f := newFixture(t)
	f.member("a", patroniMember, httptest.NewServer)
	ours := f.member("b", ourStandby, httptest.NewServer)
	put := func(document string) string { return "b PUT /config " + document + " s3cret" }
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("EDITOR", "sed -i s/30/many/")
	f.try(
		trial{args: "edit-config demo -p jit= -s ttl=40", input: "y\n", want: "-ttl: 30\n+ttl: 40\n", requests: put(`{"ttl":40}`)},
		trial{args: "edit-config demo -p auto_explain.log_analyze=On -s postgresql.parameters.jit= --force",
			requests: put(`{"postgresql":{"parameters":{"auto_explain.log_analyze":true}},"ttl":30}`)},
		trial{args: "edit-config demo --apply - -s loop_wait=3 --force", input: "\ufeffpostgresql: null\r\nloop_wait: 2\r\n", requests: put(`{"loop_wait":3,"ttl":30}`)},
		trial{args: "edit-config demo --replace - --force", want: "holds no settings", code: 1},
		trial{args: "edit-config demo --replace - --force", input: strings.Repeat("#", maxConfigBytes+1), want: "larger than the limit", code: 1},
		trial{args: "edit-config demo --replace -", input: "ttl: 40\n", want: "add --force", code: 1},
		trial{args: "edit-config demo -s ttl=30 -s ttl.x= -s no.such=", want: "Not changed"},
		trial{args: "edit-config demo -s ttl=40", input: "n\n"},
		trial{args: "edit-config demo -s ttl", want: "write name=value", code: 1},
		trial{args: "edit-config demo -s synchronous_mode=maybe --force", want: "was not stored", code: 1},
		trial{args: "edit-config demo --force", want: "Your edit is kept in", code: 1},
		trial{args: "edit-config demo -s postgresql= --force", refusals: map[string]string{"b": "409 changed"}, want: "someone else", code: 1, requests: put(`{"ttl":30}`)},
		trial{args: "edit-config demo -s postgresql= --force", refusals: map[string]string{"b": "401 who?"}, code: 1, requests: put(`{"ttl":30}`)},
		trial{args: "show-config demo", want: "jit"},
	)
	ours.Close()
	t.Setenv("EDITOR", "sed -i s/30/50/")
	f.try(
		trial{args: "edit-config demo", input: "y\n", want: "goes to etcd directly"},
		trial{args: "edit-config demo -s ttl=never --force", code: 1},
		trial{args: "show-config demo", want: "postgresql:\n  parameters:\n    jit: \"off\"\nttl: 50\n"},
	)
}

func TestCertificatesAreVerifiedAndCredentialsFound(t *testing.T) {
	f := newFixture(t)
	f.member("a", ourLeader, httptest.NewTLSServer)
	t.Setenv("PATRONI_RESTAPI_USERNAME", "admin")
	t.Setenv("PATRONI_RESTAPI_PASSWORD", "configured")
	f.try(
		trial{args: "edit-config demo -s ttl=40 --force", want: "certificate", code: 1},
		trial{args: "-k reload demo --force", requests: "a POST /reload configured"},
	)
}

func TestRemove(t *testing.T) {
	f := newFixture(t)
	f.member("a", ourLeader, httptest.NewServer)
	f.try(
		trial{args: "remove .", input: ".\nYes I am aware\n", want: "not the name of a cluster", code: 1},
		trial{args: "remove demo", input: "demo\nyes\na\n", code: 1},
		trial{args: "remove demo", input: "demo\nYes I am aware\nb\n", code: 1},
		trial{args: "list demo", want: "(42)"},
		trial{args: "remove demo", input: "demo\nYes I am aware\na\n", want: "stop the agents"},
		trial{args: "list demo", want: "(uninitialized)"},
	)
}

func TestParseSchedule(t *testing.T) {
	want := time.Date(2030, 1, 31, 1, 0, 0, 0, time.UTC)
	for _, text := range []string{"2030-01-31T01:00Z", "2030-01-31T02:00:00.000+01:00", "2030-01-31 02:00 +0100", "2030-01-31 03:00"} {
		if got, err := parseSchedule(text, time.FixedZone("", 2*60*60)); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestWatchingOutlastsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		command := &cobra.Command{}
		period := addWatchFlags(command)
		if err := command.ParseFlags([]string{"-W"}); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var out strings.Builder
		err := (&app{Terminal: Terminal{Err: &out}}).repeat(ctx, *period, func() error { return errNobodyAnswers })
		if err != nil || strings.Count(out.String(), "Error: ") != 3 {
			t.Errorf("want an error shown at 0, 2 and 4 seconds; got %v after:\n%s", err, &out)
		}
	})
}
