//go:build kubernetes

// Package kube runs a real Kubernetes of one node, to test the Helm chart on.
//
// The node lives in namespaces and cgroups of its own, with no route out. It
// changes nothing else on the machine, and ends with the program that started it.
package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Namespace enforces the restricted Pod Security level. It is the default of kubectl and helm.
const Namespace = "db"

const (
	bootTimeout = 5 * time.Minute
	// commandTimeout lies past the time-outs that the tests give helm.
	commandTimeout = 3 * time.Minute
	pollPause      = 100 * time.Millisecond
)

// A Cluster is a running Kubernetes.
type Cluster struct {
	// Dir holds the node's files, with its logs in log/. Close removes it.
	Dir string
	// Checkout is the root of the repository.
	Checkout string

	env      []string
	node     *exec.Cmd
	lifeline io.Closer
	// network is the path of the node's network namespace.
	network  string
	api      *http.Client
	token    string
	stopLogs context.CancelFunc
}

// Start boots a node, with images of the checkout that holds the working directory.
func Start(ctx context.Context) (*Cluster, error) {
	c, err := launch(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.awaitBoot(ctx); err != nil {
		log, _ := os.ReadFile(c.path("log/boot.log"))
		return nil, errors.Join(fmt.Errorf("booting the node: %w\n%s", err, log), c.Close())
	}
	if err := c.LoadImage(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func launch(ctx context.Context) (*Cluster, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the test cluster needs root")
	}
	module, err := output(exec.CommandContext(ctx, "go", "env", "GOMOD"))
	if err != nil {
		return nil, err
	}
	c := &Cluster{Checkout: filepath.Dir(module), stopLogs: func() {}}
	kubeBin, err := output(exec.CommandContext(ctx, filepath.Join(c.Checkout, "scripts/need"), "kubernetes"))
	if err != nil {
		return nil, err
	}
	pgBin, err := output(exec.CommandContext(ctx, filepath.Join(c.Checkout, "scripts/need"), "postgresql"))
	if err != nil {
		return nil, err
	}
	if c.Dir, err = os.MkdirTemp("", "pgbaton-kube-"); err != nil {
		return nil, err
	}
	c.env = []string{"WORK=" + c.Dir, "HOME=" + c.Dir, "KUBECONFIG=" + c.path("kubeconfig"), "LC_ALL=C",
		"KUBE_BIN=" + kubeBin, "PG_BIN=" + pgBin, "PATH=" + kubeBin + ":/usr/sbin:/usr/bin:/sbin:/bin"}
	if err := c.confine(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.Dir))
	}
	return c, nil
}

func (c *Cluster) confine() error {
	if err := os.MkdirAll(c.path("log/kept"), 0o755); err != nil {
		return err
	}
	log, err := os.Create(c.path("log/boot.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	c.node = exec.Command(c.script("confine"))
	c.node.Env, c.node.Stdout, c.node.Stderr = c.env, log, log
	// In a session of its own, it survives what kills this program, and cleans up.
	c.node.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.lifeline, err = c.node.StdinPipe(); err != nil {
		return err
	}
	return c.node.Start()
}

func (c *Cluster) awaitBoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	for c.read("booted") == "" {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollPause):
		}
		if _, err := os.Stat(c.Dir); err != nil {
			return errors.New("its cgroups or namespaces could not be made")
		}
	}
	if status := c.read("booted"); status != "0" {
		return fmt.Errorf("exit status %s", status)
	}
	c.network = "/proc/" + c.read("pid") + "/ns/net"
	logs, stop := context.WithCancel(context.Background())
	c.stopLogs = stop
	go c.keepLogs(logs)
	return c.connect()
}

// LoadImage builds pgbaton's image from the checkout as it is now. Containers that start later use it.
func (c *Cluster) LoadImage(ctx context.Context) error {
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", c.path("programs")+"/", "./cmd/...")
	build.Dir = c.Checkout
	if _, err := output(build); err != nil {
		return err
	}
	load := exec.CommandContext(ctx, c.script("images"), "pgbaton")
	load.Env = c.env
	_, err := output(load)
	return err
}

// Close ends every process of the node and removes its files.
func (c *Cluster) Close() error {
	c.stopLogs()
	return errors.Join(c.lifeline.Close(), c.node.Wait())
}

// Command prepares kubectl, helm or any other program to run on the node's network, in the checkout.
func (c *Cluster) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + c.network, "--"}, args...)...)
	cmd.Env, cmd.Dir = c.env, c.Checkout
	return cmd
}

// Run runs a Command and returns its output.
func (c *Cluster) Run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return output(c.Command(ctx, args...))
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) script(name string) string { return filepath.Join(c.Checkout, "e2e/kube/node", name) }

// read returns one of the node's files, or nothing if it is not there yet.
func (c *Cluster) read(name string) string {
	text, _ := os.ReadFile(c.path(name))
	return strings.TrimSpace(string(text))
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
