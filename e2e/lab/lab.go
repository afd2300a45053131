// Package lab builds clusters of real agents, PostgreSQL servers and etcd
// members on one machine, and breaks them. It needs root.
//
// Each host has its own network, mount, process and IPC namespaces. The hosts
// are joined by a bridge in one more, where the clients live. Nothing is added
// to the machine's own namespaces, so labs can coexist, and the kernel clears
// a lab away when the program that made it ends, however it ends.
//
// Faults and mends are for one goroutine at a time; queries are for any.
package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/ledger"
	"github.com/pgbaton/pgbaton/internal/pginstall"
)

// ErrNeedsRoot is what New returns to other users.
var ErrNeedsRoot = errors.New("the lab needs root, to make network namespaces")

const (
	maxNodes      = 9
	minEtcd       = 3
	subnet        = "10.77.0."
	clientAddress = subnet + "254"
)

// Options describe a lab. The zero value is three pgbaton nodes with default settings.
type Options struct {
	Nodes int
	// Patroni is the command to run in place of pgbaton, if any, until Host.Patroni is changed.
	Patroni string
	// SeparateEtcd puts every etcd member on a host of its own. Otherwise each
	// node has one, and further hosts make up the number to three.
	SeparateEtcd bool
	// EtcdFlags are added to every etcd member's.
	EtcdFlags []string
	// Dynamic is added to bootstrap.dcs, and Local to the file's top level.
	Dynamic, Local Settings
	// SmallSegments makes WAL segments of 1 MB.
	SmallSegments bool
	// SeparateWAL puts pg_wal on Lab.WALVolume.
	SeparateWAL bool
	// BinDir holds PostgreSQL's programs, for a lab that cannot use those of PG_BIN.
	BinDir string
	// RoundTrip is added to the time that a packet and its answer take between two hosts. Clients stay close to all.
	RoundTrip time.Duration
	// TLS secures etcd, the REST API, replication and the clients' sessions.
	TLS bool
}

// A Lab is one cluster and its network.
type Lab struct {
	// Nodes are the hosts with an agent, named pg1, pg2 and so on. Hosts also
	// has those that run only etcd.
	Nodes, Hosts []*Host
	// NonVoters are the nodes that WaitWhole does not expect in /sync.
	NonVoters []*Host
	// Clients is where client programs run.
	Clients *Host
	// Every host sees its own files at these paths. Home holds the others.
	Home, DataDir, WALVolume, ConfigFile string
	// Shared is a directory that all hosts see and may write to.
	Shared string
	// BinDir holds PostgreSQL's programs.
	BinDir string
	// Log has the agents' and PostgreSQL's output, and the faults.
	Log *Log

	options  Options
	programs string
	user     *syscall.Credential
	scratch  *scratch
	etcdLog  *Log
	// outsiders are the hosts of StartOutsider.
	outsiders []*Host
	// trust is nil without Options.TLS.
	trust *tls.Config
}

// New makes the hosts and starts etcd. It starts no agent.
func New(ctx context.Context, options Options) (*Lab, error) {
	if os.Geteuid() != 0 {
		return nil, ErrNeedsRoot
	}
	if options.Nodes == 0 {
		options.Nodes = 3
	}
	if options.Nodes < 0 || options.Nodes > maxNodes {
		return nil, fmt.Errorf("a lab has 1 to %d nodes, not %d", maxNodes, options.Nodes)
	}
	l := &Lab{options: options, Log: &Log{}, etcdLog: &Log{}}
	if err := l.build(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) build(ctx context.Context) (err error) {
	if l.BinDir = l.options.BinDir; l.BinDir == "" {
		if l.BinDir, err = pginstall.Find(); err != nil {
			return err
		}
	}
	if l.user, err = pginstall.Unprivileged(); err != nil {
		return err
	}
	if l.programs, err = buildPrograms(); err != nil {
		return err
	}
	if l.scratch, err = newScratch("pgbaton-lab-"); err != nil {
		return err
	}
	l.Home, l.Shared = filepath.Join(l.scratch.dir, "home"), filepath.Join(l.scratch.dir, "shared")
	l.DataDir, l.WALVolume = filepath.Join(l.Home, "data"), filepath.Join(l.Home, "wal")
	l.ConfigFile = filepath.Join(l.Home, "config.yml")
	if err := errors.Join(l.mkdir(l.Home), l.mkdir(l.Shared)); err != nil {
		return err
	}
	if err := l.addHosts(ctx); err != nil {
		return err
	}
	if err := l.issueCertificates(); err != nil {
		return err
	}
	for _, node := range l.Nodes {
		if err := node.WriteConfig(l.ConfigFile, nil); err != nil {
			return err
		}
	}
	if err := l.Clients.writeYAML(l.ConfigFile, l.Nodes[0].config(nil)); err != nil {
		return err
	}
	if err := l.StartEtcd(); err != nil {
		return err
	}
	if _, err := l.EtcdLeader(ctx); err != nil {
		return fmt.Errorf("%w\n%s", err, l.etcdLog.Lines().Tail(10))
	}
	return nil
}

func (l *Lab) addHosts(ctx context.Context) error {
	l.Clients = &Host{Name: "clients", IP: clientAddress, lab: l}
	if err := l.Clients.create(); err != nil {
		return err
	}
	err := l.Clients.ip(ctx, "link set lo up", "link add bridge0 type bridge",
		"addr add "+clientAddress+"/24 dev bridge0", "link set bridge0 up")
	if err != nil {
		return err
	}
	for i := range l.options.Nodes {
		l.Nodes = append(l.Nodes, &Host{
			Name: fmt.Sprint("pg", i+1), Patroni: l.options.Patroni, hasAgent: true, hasEtcd: !l.options.SeparateEtcd,
		})
	}
	l.Hosts = slices.Clone(l.Nodes)
	for n := len(l.etcdHosts()); n < minEtcd; n++ {
		l.Hosts = append(l.Hosts, &Host{Name: fmt.Sprint("etcd", n+1), hasEtcd: true})
	}
	for i, h := range l.Hosts {
		h.lab, h.IP = l, fmt.Sprint(subnet, i+1)
		if err := h.create(); err != nil {
			return err
		}
		if err := h.plugIn(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) mkdir(path string) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return os.Chown(path, int(l.user.Uid), int(l.user.Gid))
}

// Close ends every process of the lab and removes its files.
func (l *Lab) Close() error {
	var errs []error
	for _, h := range append(slices.Concat(l.Hosts, l.outsiders), l.Clients) {
		if h != nil {
			errs = append(errs, h.destroy())
		}
	}
	if l.scratch != nil {
		errs = append(errs, l.scratch.remove())
	}
	return errors.Join(errs...)
}

// StartAgents starts every node's agent that is not running.
func (l *Lab) StartAgents() error {
	for _, node := range l.Nodes {
		if err := node.StartAgent(); err != nil {
			return err
		}
	}
	return nil
}

// Others returns the nodes other than the given ones.
func (l *Lab) Others(nodes ...*Host) []*Host { return without(l.Nodes, nodes...) }

func without(hosts []*Host, excluded ...*Host) []*Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *Host) bool { return slices.Contains(excluded, h) })
}

// Dial connects from the clients' namespace to an IP address and port.
func (l *Lab) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	// A name would be resolved and dialled on other threads, outside the lab.
	if host, _, _ := net.SplitHostPort(addr); net.ParseIP(host) == nil || !strings.HasPrefix(host, subnet) {
		return nil, fmt.Errorf("%s is not an address in the lab", addr)
	}
	err = l.Clients.enter("net", unix.CLONE_NEWNET, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// StartLedger starts a durable and a local writer on every node.
func (l *Lab) StartLedger(ctx context.Context) (*ledger.Ledger, error) {
	return ledger.Start(ctx, l.LedgerConfig())
}

// LedgerConfig is what StartLedger uses.
func (l *Lab) LedgerConfig() ledger.Config {
	config := ledger.Config{User: Superuser, Password: SuperuserPassword, Dial: l.Dial, Local: true, TLS: l.trust}
	for _, node := range l.Nodes {
		config.Servers = append(config.Servers, ledger.Server{Name: node.Name, Addr: node.postgresAddress()})
	}
	return config
}

// Ctl runs pgbatonctl as a client, with a node's config file, and returns its output.
func (l *Lab) Ctl(ctx context.Context, args ...string) (string, error) {
	return l.Clients.Run(ctx, append([]string{"pgbatonctl", "-c", l.ConfigFile}, args...)...)
}

// Postmortem returns the last lines of the agents and of PostgreSQL. If
// PGBATON_KEEP is set, it also saves the whole logs and says where.
func (l *Lab) Postmortem() string {
	lines := l.Log.Lines()
	text := fmt.Sprintf("PostgreSQL:\n%s\nAgents and faults:\n%s", lines.With(postgresPrefix).Tail(25), lines.Decisions().Tail(80))
	if os.Getenv("PGBATON_KEEP") == "" {
		return text + "Set PGBATON_KEEP=1 to keep the whole logs."
	}
	dir, err := l.saveLogs()
	if err != nil {
		return text + "Could not keep the logs: " + err.Error()
	}
	return text + "The whole logs are in " + dir
}

func (l *Lab) saveLogs() (dir string, err error) {
	if dir, err = os.MkdirTemp("", "pgbaton-logs-"); err != nil {
		return "", err
	}
	return dir, errors.Join(
		os.WriteFile(filepath.Join(dir, "nodes.log"), []byte(l.Log.Lines().String()), 0o644),
		os.WriteFile(filepath.Join(dir, "etcd.log"), []byte(l.etcdLog.Lines().String()), 0o644))
}
