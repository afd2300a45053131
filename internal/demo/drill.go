package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/internal/ledger"
)

// warmUpCommits come before the kill, so that there is something to lose.
const warmUpCommits = 200

func (d *demo) drill(ctx context.Context, victim *node) error {
	writes, err := ledger.Start(ctx, ledger.Config{
		User: "postgres", Password: d.password, Servers: []ledger.Server{{Name: "the proxy", Addr: d.proxy.Primary}},
	})
	if err != nil {
		return err
	}
	defer writes.Stop()
	d.printf("%s is the primary, with two quorum standbys. Writing to it through the proxy on %s.\n", victim.name, d.proxy.Primary)
	if err := d.await(ctx, "the first commits", func(context.Context) bool { return len(writes.Acks()) >= warmUpCommits }); err != nil {
		return err
	}

	pid, err := victim.postmaster()
	if err != nil {
		return err
	}
	d.printf("Killing PostgreSQL on %s with SIGKILL.\n", victim.name)
	killed := time.Now()
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		return fmt.Errorf("killing the postmaster of %s: %w", victim.name, err)
	}
	// Until the victim is back, statuses from before the kill could pass for a whole cluster.
	if err := d.await(ctx, victim.name+" to restart", func(context.Context) bool {
		successor, err := victim.postmaster()
		return err == nil && successor != pid
	}); err != nil {
		return err
	}
	primary, err := d.awaitWhole(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	last, err := writes.WaitAck(ctx, time.Now())
	if err != nil {
		return fmt.Errorf("writes did not resume: %w", err)
	}
	writes.Stop()
	missing, err := writes.Missing(ctx, last.Server)
	if err != nil {
		return fmt.Errorf("counting the commits on %s: %w", primary.name, err)
	}
	d.printf("%s is the primary, and the cluster is whole again.\n\n", primary.name)
	d.printf("Longest time with no acknowledged commit: %s\n", writes.LongestGap(killed, last.Acked).Round(time.Millisecond))
	d.printf("Acknowledged commits missing: %d of %d\n", len(missing), len(writes.Acks()))
	if len(missing) > 0 {
		return fmt.Errorf("the drill lost %d acknowledged commits", len(missing))
	}
	return nil
}

func (n *node) postmaster() (int, error) {
	content, err := os.ReadFile(filepath.Join(n.dataDir, "postmaster.pid"))
	if err != nil {
		return 0, err
	}
	line, _, _ := strings.Cut(string(content), "\n")
	pid, err := strconv.Atoi(line)
	if err != nil || pid <= 1 {
		return 0, fmt.Errorf("postmaster.pid of %s names no postmaster", n.name)
	}
	return pid, nil
}
