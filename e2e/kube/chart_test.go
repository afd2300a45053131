//go:build kubernetes

package kube_test

import (
	"bytes"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/ledger"
)

func TestChart(t *testing.T) {
	cluster, table := startCluster(t)
	t.Run("plain", func(t *testing.T) {
		r := &release{Cluster: cluster, name: "plain", replicas: 3}
		r.play(t, table, step{name: "helm install", do: install},
			step{name: "helm test, and the read-only Service", do: useServices},
			step{name: "delete the primary's pod", do: deletePrimary, promise: time.Second},
			step{name: "cut the primary off", do: cutPrimary, promise: 3 * time.Second},
			step{name: "rolling upgrade with new settings", do: upgrade},
			step{name: "scale to 5", do: scaleUp},
			step{name: "scale to 3", do: scaleDown},
			step{name: "delete all pods", do: deleteAllPods},
			step{name: "delete the primary's volume", do: deletePrimaryVolume},
			step{name: "delete a volume of etcd", do: deleteEtcdVolume},
			step{name: "uninstall, and install on the kept volumes", do: reinstall})
		r.run("helm", "uninstall", r.name)
	})
	t.Run("tls", func(t *testing.T) {
		r := &release{Cluster: cluster, name: "secure", replicas: 3}
		r.play(t, table, step{name: "TLS: helm install", do: installWithTLS},
			step{name: "TLS: helm test, and what is encrypted", do: checkEncryption},
			step{name: "TLS: delete the primary's pod", do: deletePrimary, promise: time.Second})
	})
}

// install has no wait of its own: `helm install --wait` must be enough.
func install(r *release) {
	r.helm("install")
	r.password = string(r.secret("")["superuser-password"])
	r.must(r.expect(r.service("-rw"), "false", "SELECT pg_is_in_recovery()"))
}

func useServices(r *release) {
	r.run("helm", "test", r.name, "--timeout="+patience.String())
	primary, readOnly, reached := r.primary(), r.service("-ro"), map[string]bool{}
	r.eventually(func() error {
		member, err := r.reachedBy(readOnly)
		r.must(err)
		r.must(require(member.String() != primary.String(), "the read-only Service leads to the primary"))
		reached[member.String()] = true
		return require(len(reached) == r.replicas-1, "the read-only Service reaches only %v", reached)
	})
}

func deletePrimary(r *release) {
	old := r.primary()
	r.deletePods(old)
	r.must(require(r.primary().String() != old.String(), "%s did not hand over", old))
}

// cutPrimary also writes to each member directly, since the old primary must stop by itself.
func cutPrimary(r *release) {
	config := ledger.Config{User: "postgres", Password: r.password, Dial: r.dial, Local: true, Pause: 20 * time.Millisecond}
	for _, member := range r.pods("postgresql") {
		config.Servers = append(config.Servers, ledger.Server{Name: member.String(), Addr: member.postgres()})
	}
	direct, err := ledger.Start(r.t.Context(), config)
	r.must(err)
	defer direct.Stop()
	r.eventually(func() error { return require(len(direct.Acks()) > 0, "no member takes a write directly") })

	old, before := r.primary(), r.awaitWrite()
	r.must(r.Cut(r.t.Context(), old.Status.PodIP))
	r.eventually(func() error { return require(r.awaitWrite().Timeline > before.Timeline, "%s still takes writes", old) })
	r.eventually(func() error {
		acks := direct.Acks()
		return require(acks[len(acks)-1].Timeline > before.Timeline, "the new primary takes no write directly")
	})
	r.must(r.Heal(r.t.Context()))
	r.eventually(r.whole)
	direct.Stop()
	r.must(require(len(direct.Overlaps()) == 0, "two members took writes at once: %v", direct.Overlaps()))
	r.audit(direct)
}

func upgrade(r *release) {
	old, passwords := r.pods("postgresql"), r.secret("")
	r.helm("upgrade", "podAnnotations.rolled=once", "postgresql.parameters.work_mem=12MB", "postgresql.parameters.max_connections=123")
	r.must(r.gone(old...))
	r.must(require(maps.EqualFunc(passwords, r.secret(""), bytes.Equal), "the upgrade changed the passwords"))
	for _, member := range r.pods("postgresql") {
		r.must(r.expect(member.postgres(), "12MB 123", "SELECT current_setting('work_mem') || ' ' || current_setting('max_connections')"))
	}
}

func scaleUp(r *release) { r.scale(5) }

// scaleDown first makes a primary of a member that is about to go.
func scaleDown(r *release) {
	last := r.object("-4")
	r.run("kubectl", "exec", last, "--container=postgresql", "--", "pgbatonctl", "switchover", "--candidate", last, "--force")
	r.eventually(func() error { return require(r.primary().String() == last, "%s is not the primary", last) })
	r.scale(3)
}

func deleteAllPods(r *release) { r.deletePods(r.pods(servers)...) }

func deletePrimaryVolume(r *release) { r.deleteVolume(r.primary()) }

func deleteEtcdVolume(r *release) {
	r.deleteVolume(r.pods("etcd")[0])
	members := r.etcdctl("member", "list")
	r.must(require(strings.Count(members, ", started,") == 3 && strings.Count(members, "\n") == 2, "etcd's members are\n%s", members))
}

func (r *release) deleteVolume(owner pod) {
	old := r.volumeOf(owner)
	r.run("kubectl", "delete", "--wait=false", claimOf(owner), "pods/"+owner.String())
	r.eventually(func() error { return r.gone(owner) })
	r.eventually(r.whole)
	r.must(require(r.volumeOf(owner) != old, "%s still has its volume", owner))
}

func reinstall(r *release) {
	r.run("helm", "uninstall", r.name, "--wait")
	r.eventually(func() error { return require(len(r.pods(servers)) == 0, "pods outlast the release") })
	r.helm("install")
	r.must(r.expect(r.service("-rw"), "false", "SELECT pg_is_in_recovery()"))
}
