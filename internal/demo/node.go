package demo

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/pginstall"
)

const (
	nodeCount = 3
	stopGrace = 20 * time.Second
	tailLines = 15
)

const configFormat = `scope: %[1]s
name: %[2]s
etcd3:
  hosts: %[3]q
restapi:
  listen: %[4]q
  connect_address: %[4]q
watchdog:
  mode: "off" # the drill kills a primary's agent, and a watchdog would then reset this machine
bootstrap:
  dcs: {}
  initdb:
    - encoding: UTF8
    - data-checksums
postgresql:
  listen: %[5]q
  connect_address: %[5]q
  data_dir: %[6]q
  bin_dir: %[7]q
  pgpass: %[8]q
  authentication:
    superuser: {username: postgres, password: %[9]q}
    replication: {username: replicator, password: %[10]q}
  parameters:
    unix_socket_directories: ""
  pg_hba:
    - host all all 127.0.0.1/32 scram-sha-256
    - host replication replicator 127.0.0.1/32 scram-sha-256
`

type node struct {
	name, dataDir         string
	apiAddr, postgresAddr string
	agent                 *exec.Cmd
	exited                chan struct{}
}

func (d *demo) startNodes() error {
	// Orphans then become our children, so stopNodes finds them even if the
	// user has killed their agent.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	user, err := pginstall.Unprivileged()
	if err != nil {
		return err
	}
	executable, err := d.executableFor(user)
	if err != nil {
		return err
	}
	addrs, err := freeAddrs(2 * nodeCount)
	if err != nil {
		return err
	}
	files := map[string]string{filepath.Join(d.dir, "client.pgpass"): "127.0.0.1:*:*:postgres:" + d.password + "\n"}
	replicationPassword := rand.Text()
	var nodes []*node
	for i := range nodeCount {
		name := fmt.Sprintf("pg-%d", i+1)
		n := &node{name: name, dataDir: filepath.Join(d.dir, name), apiAddr: addrs[2*i], postgresAddr: addrs[2*i+1]}
		files[n.dataDir+".yml"] = fmt.Sprintf(configFormat, scope, name, d.etcdAddr, n.apiAddr, n.postgresAddr,
			n.dataDir, d.BinDir, n.dataDir+".pgpass", d.password, replicationPassword)
		files[n.dataDir+".log"] = ""
		nodes = append(nodes, n)
	}
	for path, content := range files {
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), giveTo(user, path)); err != nil {
			return err
		}
	}
	if err := giveTo(user, d.dir); err != nil {
		return err
	}
	for _, n := range nodes {
		if err := n.start(executable, user); err != nil {
			return fmt.Errorf("starting %s: %w; TMPDIR must be open to all users and allow programs to run", n.name, err)
		}
		d.nodes = append(d.nodes, n)
	}
	return nil
}

// executableFor copies the agent for another user, who may not be able to reach it.
func (d *demo) executableFor(user *syscall.Credential) (string, error) {
	if user == nil {
		return d.Agent, nil
	}
	program, err := os.ReadFile(d.Agent)
	if err != nil {
		return "", err
	}
	path := filepath.Join(d.dir, "pgbaton")
	return path, errors.Join(os.WriteFile(path, program, 0o700), giveTo(user, path))
}

func giveTo(user *syscall.Credential, path string) error {
	if user == nil {
		return nil
	}
	return os.Lchown(path, int(user.Uid), int(user.Gid))
}

func (n *node) start(executable string, user *syscall.Credential) error {
	log, err := os.OpenFile(n.dataDir+".log", os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	n.agent = exec.Command(executable, n.dataDir+".yml")
	n.agent.Dir, n.agent.Stdout, n.agent.Stderr = filepath.Dir(n.dataDir), log, log
	// The user's PATRONI_* and PG* variables may point at a real cluster.
	n.agent.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.agent.Dir}
	n.agent.SysProcAttr = &syscall.SysProcAttr{Credential: user, Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := n.agent.Start(); err != nil {
		return err
	}
	n.exited = make(chan struct{})
	go func() {
		_ = n.agent.Wait() // the outcome is in ProcessState
		close(n.exited)
	}()
	return nil
}

func (n *node) logTail() string {
	log, err := os.ReadFile(n.dataDir + ".log")
	if err != nil {
		return "\n" + err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return "\nthe log of " + n.name + " ends:\n  " + strings.Join(lines[max(len(lines)-tailLines, 0):], "\n  ")
}

func (d *demo) stopNodes() error {
	// Signals fail only for an agent that has already ended.
	for _, n := range d.nodes {
		_ = n.agent.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(stopGrace, func() { _ = n.agent.Process.Kill() }).Stop()
	}
	for _, n := range d.nodes {
		<-n.exited
	}
	return killOrphans()
}

// killOrphans repeats, as each child that dies hands its own children to us.
func killOrphans() error {
	for found := true; found; {
		found = false
		processes, err := procfs.AllProcs()
		if err != nil {
			return err
		}
		for _, process := range processes {
			if stat, err := process.Stat(); err != nil || stat.PPID != os.Getpid() {
				continue
			}
			found = true
			if err := unix.Kill(process.PID, unix.SIGKILL); err != nil {
				return fmt.Errorf("ending process %d: %w", process.PID, err)
			}
			_, _ = unix.Wait4(process.PID, nil, 0, nil) // if interrupted, the next round waits again
		}
	}
	return nil
}

// freeAddrs holds each port until it has them all, so that they differ.
func freeAddrs(count int) ([]string, error) {
	addrs := make([]string, count)
	for i := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		addrs[i] = listener.Addr().String()
	}
	return addrs, nil
}
