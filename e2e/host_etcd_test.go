package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/testcert"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// memberLeases returns the lease of each node's member key.
func (s *story) memberLeases() map[string]int64 {
	s.t.Helper()
	leases := map[string]int64{}
	s.eventually(func() error {
		keys, err := s.Keys(s.ctx)
		for _, node := range s.Nodes {
			leases[node.Name] = keys["members/"+node.Name].Lease
			err = errors.Join(err, require(leases[node.Name] != 0, "%s has no member key", node))
		}
		return err
	})
	return leases
}

// renews checks that the members still have the same leases, and waits for a renewal of each.
func (s *story) renews(leases map[string]int64) {
	s.t.Helper()
	endsBy, waiting := map[string]time.Time{}, maps.Clone(leases)
	s.eventually(func() error {
		for name, lease := range waiting {
			asked := time.Now()
			left, err := s.LeaseLeft(s.ctx, lease)
			s.must(errors.Join(err, require(left > 0, "%s has lost its lease", name)))
			if end, seen := endsBy[name]; !seen {
				endsBy[name] = time.Now().Add(left + time.Second) // etcd rounds down
			} else if asked.Add(left).After(end) {
				delete(waiting, name)
			}
		}
		return require(len(waiting) == 0, "these leases are not renewed: %v", waiting)
	})
	s.must(require(maps.Equal(s.memberLeases(), leases), "a member has replaced its lease"))
}

func TestHostEtcdCredentialsExpireAndRotateWithNoLeaseLost(t *testing.T) {
	// With asynchronous replication, the lease is all the authority that the primary has.
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: lab.Settings{"synchronous_mode": false, "loop_wait": 1, "ttl": 60}})
	primary, standby := s.Nodes[0], s.Nodes[1]
	file := func(name string) string { return filepath.Join(s.Shared, name) }
	save := func(name string, content ...[]byte) {
		s.must(os.WriteFile(file(name), slices.Concat(content...), 0o644))
	}
	authority := func() (a *testcert.Certificate, certificate, key []byte) {
		a = testcert.NewAuthority()
		own := a.IssueTo("node")
		return a, own.PEM, own.KeyPEM
	}
	old, oldCertificate, oldKey := authority()
	renewed, newCertificate, newKey := authority()
	save("ca.pem", old.PEM)
	save("other-ca.pem", renewed.PEM)
	save("cert.pem", oldCertificate)
	save("key.pem", oldKey)
	const user, password = "pgbaton", "etcd-secret-"
	s.must(s.SecureEtcd(s.ctx, old))
	s.must(s.RequireEtcdUser(s.ctx, user, password+"1"))
	names, err := s.PublishEtcd(s.ctx, "etcd-client-ssl-db")
	s.must(err)
	defer func() { _ = names.Close() }()

	common := lab.Settings{"etcd3.protocol": "https", "etcd3.cacert": file("ca.pem"), "etcd3.cert": file("cert.pem"),
		"etcd3.key": file("key.pem"), "etcd3.username": user, "etcd3.password": password + "1"}
	configure := func(node *lab.Host, changes lab.Settings) {
		settings := maps.Clone(common)
		if node == standby {
			maps.Copy(settings, lab.Settings{"etcd3.hosts": nil, "etcd3.srv": lab.EtcdDomain, "etcd3.srv_suffix": "db"})
		}
		maps.Copy(settings, changes)
		s.configure(node, settings)
	}
	reload := func(says string) {
		t.Helper()
		since := time.Now()
		for _, node := range s.Nodes {
			configure(node, nil)
			s.must(node.Signal(syscall.SIGHUP, lab.Agent))
			s.logs(node, since, says)
		}
	}

	for says, mistake := range map[string]lab.Settings{
		"check etcd3.username and etcd3.password": {"etcd3.password": password + "wrong"},
		"may read and write the cluster's keys":   {"scope": "another"},
		"etcd3.cacert must hold":                  {"etcd3.cacert": file("other-ca.pem")},
		"etcd3.cert":                              {"etcd3.cert": nil, "etcd3.key": nil},
	} {
		since := time.Now()
		configure(primary, mistake)
		s.must(primary.StartAgent())
		s.logs(primary, since, says)
		s.must(primary.Kill(lab.Agent))
		s.hasNoData(primary)
	}

	configure(primary, nil)
	configure(standby, nil)
	s.launchLedBy(primary)
	standbyStarted := s.startedAt(standby)
	leases, round := s.memberLeases(), 0
	// Tokens expire between an agent's requests, so this also takes new ones each time.
	works := func() {
		t.Helper()
		s.renews(leases)
		for _, node := range s.Nodes {
			round++
			s.patchConfig(node, fmt.Sprintf(`{"postgresql":{"parameters":{"lab.round":%d}}}`, round))
			s.becomes(s.Others(node)[0], "SHOW lab.round", fmt.Sprint(round))
		}
	}
	works()

	// A password reaches the agents first, and the next one etcd.
	common["etcd3.password"] = password + "2"
	reload("a new connection with the reloaded etcd3 settings fails")
	works()
	s.must(s.SetEtcdPassword(s.ctx, user, password+"2"))
	works()
	// The replication password changes with it, and a reconnection falls in the gap.
	changed := time.Now()
	s.sql(primary, "ALTER ROLE "+lab.Replicator+" PASSWORD '"+password+"replication'", "SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
	s.logs(standby, changed, "password authentication failed")
	common["postgresql.authentication.replication.password"] = password + "replication"
	s.must(s.SetEtcdPassword(s.ctx, user, password+"3"))
	s.logs(primary, changed, "check etcd3.username and etcd3.password")
	common["etcd3.password"] = password + "3"
	save("ca.pem", old.PEM, renewed.PEM)
	reload("reloaded the configuration")
	s.whole()

	// Half a pair leaves the old one in service, through a restart of every member.
	save("cert.pem", newCertificate)
	s.must(s.SecureEtcd(s.ctx, old))
	works()
	save("key.pem", newKey)
	s.must(s.SecureEtcd(s.ctx, renewed))
	works()

	s.same("the start of the standby", s.startedAt(standby), standbyStarted)
	s.undisturbed(primary)
	s.end()
	s.neverLogged(password)
}
