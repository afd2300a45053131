//go:build dist

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// The containers have no way out and no SSH, so two commands have stand-ins. The machine's
// packages are there already, but without their user. Files travel through the shared directory.
const productionStandIns = `
apt-get() {
	shift 2
	dpkg-query --show $(printf '%s\n' "$@" | grep -vx cron)
	mkdir -p /etc/cron.d
	useradd --system --user-group --create-home --home-dir /var/lib/postgresql postgres
	install -d -o postgres -g postgres /run/postgresql /var/log/pgbackrest /var/spool/pgbackrest /srv/backup
	chown postgres: /etc/pgbackrest.conf
}
scp() { cp -r "$2" "$SHARED/${3#root@}"; }
`

// production follows docs/production.md, block by block, on three hosts and a fourth that is both workstation and application host.
func (w workshop) production(t *testing.T) {
	s, machineOn := stageMachines(t, lab.Options{})
	s.StopEtcd()
	page, err := os.ReadFile("../docs/production.md")
	s.must(err)
	text := strings.ReplaceAll(string(page), "10.0.0.", strings.TrimSuffix(s.Nodes[0].IP, "1"))

	repository := filepath.Join(s.Shared, "backup")
	s.must(os.Mkdir(repository, 0o755))
	boot := func(host *lab.Host) machine {
		m := machineOn(host)
		s.must(m.Boot(s.ctx, "--bind-ro", w.dir, "--bind", repository+":/srv/backup"))
		m.sh("echo no-triggers >/etc/dpkg/dpkg.cfg.d/test") // they are those of the machine's other packages
		return m
	}
	client := boot(s.Clients)
	client.sh(`mkdir ~/shop; cp "$1" ~/shop`, w.old.file("deb"))
	var hosts []machine
	for _, node := range s.Nodes {
		host := boot(node)
		host.sh(`ln -s "$1/$2:shop" ~/shop`, s.Shared, node.IP)
		hosts = append(hosts, host)
	}
	primary := func() (found machine) {
		s.eventually(func() (err error) {
			for _, found = range hosts {
				_, err = found.Run(s.ctx, "sh", "-c", `. ~/shop/env; curl -sf --cacert ~/shop/ca.crt https://$ADDRESS:8008/primary`)
				if err == nil {
					break
				}
			}
			return err
		})
		return found
	}

	var first machine
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)\n(.*?)```").FindAllStringSubmatch(text, -1)
	for _, block := range blocks {
		var machines []machine
		switch place := block[1]; place {
		case "# On your workstation", "# On each application host":
			machines = []machine{client}
		case "# On each host":
			machines = hosts
		case "# On the primary":
			first = primary()
			machines = []machine{first}
		default:
			t.Fatalf("%q does not say where the block runs", place)
		}
		s.must(runOnAll(s.ctx, machines, "SHARED="+s.Shared+productionStandIns+"cd ~/shop\n"+block[2]))
	}

	s.must(require(primary() != first, "the drill did not move the primary"))
	const asApp = `PGPASSWORD=$(cat ~/shop/app-password) PGSSLMODE=$1 psql -h 127.0.0.1 -p 5000 -U app shop -Atc "$2" 2>&1 || true`
	s.same("the rows after the drill", client.sh(asApp, "require", "INSERT INTO drill VALUES (now()); SELECT count(*) FROM drill"), "INSERT 0 1\n2")
	has := func(what, got, want string) {
		t.Helper()
		s.must(require(strings.Contains(got, want), "%s: %q lacks %q", what, got, want))
	}
	has("a client without TLS", client.sh(asApp, "disable", "SELECT 1"), "no pg_hba.conf entry")
	const etcdctl = `. ~/shop/env; cd ~/shop; etcdctl --endpoints https://$ADDRESS:2379 --cacert ca.crt --cert member.crt --key member.key "$@" 2>&1 || true`
	has("a member's key outside its prefix", first.sh(etcdctl, "put", "/service/other/leader", "x"), "permission denied")
	has("the backups", first.sh("runuser -u postgres -- pgbackrest info"), "full backup: ")
	s.eventually(func() error {
		metrics := first.sh(`. ~/shop/env; curl -sf --cacert ~/shop/ca.crt https://$ADDRESS:8008/metrics`)
		whole := regexp.MustCompile(`(?s)\npatroni_quorum_standby\S* 1\n.*\npgbaton_failover_lossless\S* 1\n`)
		return require(whole.MatchString(metrics), "the old primary is not a voter again:\n%s", metrics)
	})
}

func runOnAll(ctx context.Context, machines []machine, script string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var group errgroup.Group
	for _, m := range machines {
		group.Go(func() error {
			_, err := m.Run(ctx, "bash", "-ec", script)
			return err
		})
	}
	return group.Wait()
}
