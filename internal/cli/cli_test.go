package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

type fakeLeader struct {
	api.Node
	switchovers atomic.Int32
}

func (*fakeLeader) Credential() config.Credential { return api.SecretCredential("s3cret") }

func (*fakeLeader) Snapshot() *api.Snapshot {
	return &api.Snapshot{
		Member: cluster.Member{Name: "a", Agent: &cluster.AgentStatus{Version: "9.9"}},
		Status: ha.Status{Postgres: pgstate.Observation{State: pgstate.Primary, Version: 170010}},
		View:   &cluster.View{Leader: "a", Members: []cluster.Member{{Name: "a"}, {Name: "b"}}},
	}
}

func (l *fakeLeader) Ask(context.Context, ha.Request) ha.Answer {
	l.switchovers.Add(1)
	return ha.Answer{Leader: "b"}
}

// startCluster returns the --dcs-url of a cluster that leader leads.
func startCluster(t *testing.T, leader api.Node) string {
	server := httptest.NewServer(api.NewServer(leader, http.NotFoundHandler(), hclog.NewNullLogger()).Handler)
	t.Cleanup(server.Close)
	settings := embed.NewConfig()
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	settings.Dir, settings.LogLevel, settings.UnsafeNoFsync = t.TempDir(), "fatal", true
	settings.ListenClientUrls, settings.AdvertiseClientUrls, settings.ListenPeerUrls = anyPort, anyPort, anyPort
	settings.AdvertisePeerUrls = anyPort
	settings.InitialCluster = settings.InitialClusterFromName(settings.Name)
	etcd, err := embed.StartEtcd(settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	client := v3client.New(etcd.Server)
	for key, value := range map[string]string{
		"initialize": "42", "leader": "a", "pgbaton/secret": "s3cret",
		"members/a": fmt.Sprintf(`{"conn_url":"postgres://one:5432/postgres","api_url":%q,"state":"running","timeline":1}`, server.URL),
		"members/b": `{"conn_url":"postgres://two:5432/postgres","state":"running","replication_state":"streaming","timeline":1,
			"receive_lsn":256,"replay_lsn":16,"tags":{"dc":"x"},"pgbaton":{"doing":"catching\nup","lag":{"replay_bytes":3000000},
			"progress":{"done_bytes":1048576,"total_bytes":4194304}}}`,
	} {
		if _, err := client.Put(t.Context(), "/service/demo/"+key, value); err != nil {
			t.Fatal(err)
		}
	}
	return "etcd3://" + etcd.Clients[0].Addr().String() + "/service"
}

const prettyTable = `+ Cluster: demo (42) -----+-----------+----+-------------+-----+------------+-----+-------+
| Member | Host | Role    | State     | TL | Receive LSN | Lag | Replay LSN | Lag | Tags  |
+--------+------+---------+-----------+----+-------------+-----+------------+-----+-------+
| a      | one  | Leader  | running   |  1 |             |     |            |     |       |
| b      | two  | Replica | streaming |  1 |       0/100 |   0 |       0/10 |   3 | dc: x |
+--------+------+---------+-----------+----+-------------+-----+------------+-----+-------+
 b: catching up (25%, 1 of 4 MiB)
`

func TestCommands(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("PATRONICTL_CONFIG_FILE", "")
	leader := &fakeLeader{}
	t.Setenv("DCS_URL", startCluster(t, leader))
	for _, c := range []struct {
		args, input, want string
		code              int
		switchovers       int32
	}{
		{args: "list demo", want: prettyTable},
		{args: "list demo -f tsv", want: "demo\tb\ttwo\tReplica\tstreaming\t1\t0/100\t0\t0/10\t3\t{dc: x}\n"},
		{args: "list demo -f json", want: `[{"Cluster":"demo","Host":"one","Member":"a","Role":"Leader","State":"running","TL":1},`},
		{args: "list demo -f yaml", want: "  Replay Lag: 3\n"},
		{args: "list demo -e", want: "| Pending restart |"},
		{args: "list other", want: "+ Cluster: other (uninitialized) "},
		{args: "list", want: "no cluster is named", code: 1},
		{args: "list demo -f xml", want: "choose pretty", code: 2},
		{args: "nonsense", want: "unknown command", code: 2},
		{args: "version demo a", want: "a: pgbaton 9.9 PostgreSQL 17.10\n"},
		{args: "version demo z", want: "z: no live member", code: 1},
		{args: "switchover demo --force", want: `Successfully switched over to "b"`, switchovers: 1},
		{args: "switchover demo", input: "\nb\n\ny\n", want: "Successfully", switchovers: 1},
		{args: "switchover demo", input: "\nb\n\n\n", want: "declined", code: 1},
		{args: "switchover demo", want: "--force", code: 1},
		{args: "switchover demo --force --leader b", want: `the leader is "a"`, code: 1},
		{args: "switchover demo --force --scheduled 2030-01-01", want: "not supported", code: 1},
		{args: "switchover other --force", want: "has no leader", code: 1},
	} {
		var out strings.Builder
		code := Run(t.Context(), strings.Fields(c.args), Terminal{In: strings.NewReader(c.input), Out: &out, Err: &out})
		if done := leader.switchovers.Swap(0); code != c.code || done != c.switchovers || !strings.Contains(out.String(), c.want) {
			t.Errorf("%s: exit %d after %d switchovers:\n%s\nwant exit %d and:\n%s", c.args, code, done, &out, c.code, c.want)
		}
	}
}
