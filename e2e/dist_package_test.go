//go:build dist

package e2e

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const (
	packagedConfig = "/etc/pgbaton/pgbaton.yml"
	verifyUnit     = "systemd-analyze verify --man=no --recursive-errors=no pgbaton.service"
)

// A machine is a host's container.
type machine struct {
	*lab.Container
	s *story
}

// stageMachines is stage, with a way to give a host a container.
func stageMachines(t *testing.T, options lab.Options) (*story, func(*lab.Host) machine) {
	var s *story
	var containers []*lab.Container
	t.Cleanup(func() { // after the lab's own
		for _, container := range containers {
			s.must(container.Close())
		}
	})
	s = stage(t, options)
	return s, func(host *lab.Host) machine {
		t.Helper()
		container, err := host.NewContainer(s.ctx)
		s.must(err)
		containers = append(containers, container)
		return machine{container, s}
	}
}

func (m machine) boot(w workshop) machine {
	m.s.t.Helper()
	ctx, cancel := context.WithTimeout(m.s.ctx, patience)
	defer cancel()
	m.s.must(m.Boot(ctx, "--bind-ro", w.dir))
	return m
}

func (m machine) sh(script string, args ...string) string {
	m.s.t.Helper()
	output, err := m.Run(m.s.ctx, append([]string{"sh", "-ec", script, "sh"}, args...)...)
	m.s.must(err)
	return strings.TrimSpace(output)
}

// A manager is a package manager's commands.
type manager struct{ extension, install, remove string }

var (
	// The triggers are those of the machine's other packages.
	dpkg = manager{"deb", `dpkg --no-triggers --install "$1"`, "dpkg --no-triggers --remove pgbaton"}
	// Here rpm's database knows of no other package.
	rpm = manager{"rpm", `rpm --nodeps --upgrade --oldpackage "$1"`, "rpm --erase pgbaton"}
)

func (w workshop) upgrade(t *testing.T) {
	s, machineOn := stageMachines(t, lab.Options{SmallSegments: true})
	primary, debStandby, rpmStandby := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	managers := map[*lab.Host]manager{primary: dpkg, debStandby: dpkg, rpmStandby: rpm}
	machines := map[*lab.Host]machine{}
	install := func(node *lab.Host, r release) string {
		t.Helper()
		return machines[node].sh(managers[node].install, r.file(managers[node].extension))
	}
	runs := func(node *lab.Host, r release) {
		t.Helper()
		status, err := node.Status(s.ctx)
		s.must(err)
		s.same("the version on "+node.Name, status.Version, r.version)
	}

	for _, node := range s.Nodes {
		m := machineOn(node).boot(w)
		machines[node] = m
		install(node, w.old)
		s.same("the service after installing", m.sh("systemctl show --value --property ActiveState pgbaton"), "inactive")
		s.same("the new configuration", m.sh("stat -c '%a %U:%G' "+packagedConfig), "640 root:postgres")
		m.sh(`runuser -u postgres -- env PATRONI_POSTGRESQL_BIN_DIR="$1" pgbaton --validate-config `+packagedConfig, s.BinDir)
		// The name comes from the unit, so a check of the file alone would fail.
		m.sh(`sed '/^name:/d' "$1" >`+packagedConfig+`; chown postgres: "$2"; mkdir /etc/systemd/system/pgbaton.service.d
			printf '[Service]\nEnvironment=PATRONI_NAME=%s\n' "$3" >/etc/systemd/system/pgbaton.service.d/name.conf
			systemctl daemon-reload; systemctl enable --now pgbaton`, s.ConfigFile, s.Home, node.Name)
		s.eventually(func() error { return primary.Check(s.ctx, "/primary") })
	}
	s.same("what systemd says of the unit", machines[primary].sh(verifyUnit), "")
	s.same("the primary", s.whole(), primary)
	s.startWrites()
	s.sql(primary, "CREATE TABLE steady ()")
	// This client ends at its first error.
	client, err := s.Clients.Start("sh", "-c", `echo 'INSERT INTO steady DEFAULT VALUES \watch 0.02' |
		PGPASSWORD=$3 psql -X -v ON_ERROR_STOP=1 -o /dev/null -h "$1" -U "$2" postgres`, "client", primary.IP, lab.Superuser, lab.SuperuserPassword)
	s.must(err)
	s.becomes(primary, "SELECT count(*) > 0 FROM steady", "t")

	state := func(node *lab.Host) string {
		t.Helper()
		_, status, err := node.Get(s.ctx, "/patroni")
		s.must(errors.Join(err, require(hasField(status, "timeline"), "the status is %s", status)))
		return machines[node].sh(`head -1 "$1/postmaster.pid"; sha256sum `+packagedConfig, s.DataDir) +
			" started " + s.startedAt(node) + " on timeline " + fieldOf(status, "timeline")
	}
	before := map[*lab.Host]string{}
	for _, node := range s.Nodes {
		before[node] = state(node)
	}
	for _, node := range []*lab.Host{debStandby, rpmStandby, primary} {
		install(node, w.tagged)
		runs(node, w.tagged)
		s.same("the primary", s.whole(), primary)
	}

	// No agent makes way for one that could not take over, or where systemd would take PostgreSQL with it.
	m := machines[primary]
	const agent = "systemctl show --value --property MainPID pgbaton"
	first := m.sh(agent)
	refuses := func(why string) {
		t.Helper()
		output := install(primary, w.tagged)
		s.must(require(strings.Contains(output, why), "the package does not say %q:\n%s", why, output))
		s.same("the agent", m.sh(agent), first)
	}
	m.sh("echo 'scpoe: slip' >>" + packagedConfig)
	refuses("the new one refuses its configuration")
	m.sh("sed -i '$d' " + packagedConfig)
	const dropIn = "/etc/systemd/system/pgbaton.service.d/kill.conf"
	m.sh(`printf '[Service]\nKillMode=mixed\n' >` + dropIn)
	refuses("lacks KillMode=process")
	m.sh("rm " + dropIn)
	s.StopEtcd()
	refuses("the new one would have no etcd")
	s.must(s.StartEtcd())
	s.same("the primary", s.whole(), primary)

	// Back again, on all nodes at once.
	results := make(chan error, len(s.Nodes))
	for node, m := range machines {
		go func() {
			_, err := m.Run(s.ctx, "sh", "-c", managers[node].install, "sh", w.old.file(managers[node].extension))
			results <- err
		}()
	}
	s.must(errors.Join(<-results, <-results, <-results))
	for _, node := range s.Nodes {
		runs(node, w.old)
	}

	s.throughout(pastFailover, func() error { return require(client.Running(), "a commit failed") })
	s.same("the primary", s.whole(), primary)
	for _, node := range s.Nodes {
		s.same("the state of "+node.Name, state(node), before[node])
	}
	s.undisturbed(primary)
	client.Kill()
	s.end()

	// Removing hands over, and leaves the data and the configuration.
	for _, node := range []*lab.Host{primary, rpmStandby} {
		machines[node].sh(managers[node].remove)
		machines[node].sh(`cd "$1"; test -f PG_VERSION; test ! -e postmaster.pid; test -f `+packagedConfig+`
			test ! -e /usr/bin/pgbaton; test ! -L /etc/systemd/system/multi-user.target.wants/pgbaton.service`, s.DataDir)
	}
	s.eventually(func() error { return errors.Join(debStandby.Check(s.ctx, "/primary"), s.hasAll(debStandby, s.writes)) })
	m.sh(`dpkg --no-triggers --purge pgbaton; test ! -e /etc/pgbaton; test -f "$1/PG_VERSION"`, s.DataDir)
}

func (w workshop) drill(t *testing.T) {
	s, machineOn := stageMachines(t, lab.Options{Nodes: 1})
	s.StopEtcd()
	m := machineOn(s.Clients).boot(w)
	m.sh(dpkg.install, w.tagged.file(dpkg.extension))
	mustShell(t, w.clone, "make build")
	m.sh(`install -D -t /opt/from-clone "$1"/*`, filepath.Join(w.clone, "bin"))
	for _, program := range []string{"/usr/bin/pgbaton", "/opt/from-clone/pgbaton"} {
		output := m.sh(`cd /; setpriv --reuid nobody --regid nogroup --clear-groups env -i PG_BIN="$2" "$1" demo --drill`, program, s.BinDir)
		s.must(require(strings.Contains(output, "Acknowledged commits missing: 0 of"), "the drill of %s printed:\n%s", program, output))
	}

	m.sh(`dpkg --no-triggers --purge pgbaton; tar -xf "$1" -C /usr/local --strip-components 1 --no-overwrite-dir
		install -d -m 750 -o postgres -g postgres /etc/pgbaton; runuser -l postgres -c "pgbaton --generate-sample-config $2"
		systemctl daemon-reload`, w.tagged.file("tar.gz"), packagedConfig)
	s.same("what systemd says of the tarball's unit", m.sh(verifyUnit), "")
}
