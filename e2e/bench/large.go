package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A largeSeries times pgbaton's rewind and clone of a large database, each
// beside PostgreSQL's bare programs on the same data.
type largeSeries struct {
	rewind, clone comparison
}

type comparison struct {
	agent, bare []time.Duration
}

func (c *comparison) add(what string, agent, bare time.Duration) {
	log.Printf("large, %s: pgbaton %s, bare %s", what, seconds(agent), seconds(bare))
	c.agent, c.bare = append(c.agent, agent), append(c.bare, bare)
}

// largeTarget is how many times the bare programs' time pgbaton may take.
const largeTarget = 1.2

func (c comparison) print(title string) {
	ratio := median(c.agent).Seconds() / median(c.bare).Seconds()
	row(title, seconds(median(c.agent)), seconds(median(c.bare)), fmt.Sprintf("%.2f", ratio), judge(fmt.Sprint(largeTarget), ratio <= largeTarget))
}

func studyLarge(ctx context.Context, p plan) error {
	var s largeSeries
	return withCluster(ctx, system{name: "pgbaton"}, lab.Options{}, func(l *lab.Lab) error {
		primary, err := waitWhole(ctx, l)
		if err != nil {
			return err
		}
		if err := fill(ctx, l, primary, p.largeMegabytes); err != nil {
			return err
		}
		for range p.runs {
			if err := s.once(ctx, l); err != nil {
				return err
			}
		}
		header(fmt.Sprintf("Database of %d MB, until streaming", p.largeMegabytes), "pgbaton", "Bare program and a start", "Ratio", "Target")
		s.rewind.print("Rejoin (`pg_rewind`)")
		s.clone.print("Clone (`pg_basebackup`)")
		return nil
	})
}

func (s *largeSeries) once(ctx context.Context, l *lab.Lab) error {
	node, primary, err := crashDiverged(ctx, l)
	if err != nil {
		return err
	}
	bare := bareStandby{node: node, primary: primary, dir: filepath.Join(l.Home, "bare")}
	// pg_rewind refuses a crashed server that is marked as a standby, and the copied
	// lock file names a process that is gone.
	if _, err := node.Run(ctx, "sh", "-c", `cp -a "$1" "$2" && rm -f "$2/standby.signal" "$2/postmaster.pid"`, "copy", l.DataDir, bare.dir); err != nil {
		return err
	}
	compare := func(c *comparison, means string, program ...string) error {
		bareTime, err := bare.time(ctx, program)
		if err != nil {
			return err
		}
		agentTime, err := timeAgent(ctx, l, node, primary, means, system{})
		if err == nil {
			c.add(means, agentTime, bareTime)
		}
		return err
	}
	err = compare(&s.rewind, "rewinding", "pg_rewind", "--target-pgdata="+bare.dir, "--source-server=host="+primary.IP)
	if err != nil {
		return err
	}
	if err := node.Kill(lab.Agent, lab.Guard, lab.PostgreSQL); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(node.Path(l.DataDir)), os.RemoveAll(node.Path(l.DataDir+".pgbaton"))); err != nil {
		return err
	}
	if _, err := waitWhole(ctx, l, node); err != nil {
		return err
	}
	return compare(&s.clone, "cloning", "pg_basebackup", "--pgdata="+bare.dir, "--host="+primary.IP, "--checkpoint=fast")
}

// A bareStandby is made with no agent, on a node whose agent is down.
type bareStandby struct {
	node, primary *lab.Host
	dir           string
}

// time runs a program that fills the directory, starts a standby there, and
// removes it. The disk is flushed before and after, so that no timing pays for
// another's writes.
func (b bareStandby) time(ctx context.Context, program []string) (time.Duration, error) {
	run := func(commands ...[]string) error {
		for _, command := range commands {
			if _, err := b.node.Run(ctx, command...); err != nil {
				return err
			}
		}
		return nil
	}
	flush := []string{"sync", "--file-system", filepath.Dir(b.dir)}
	if err := run(flush); err != nil {
		return 0, err
	}
	options := fmt.Sprintf("-c primary_conninfo='host=%s application_name=bare' -c primary_slot_name=", b.primary.IP)
	options += fmt.Sprintf(" -c hba_file=%[1]s/pg_hba.conf -c ident_file=%[1]s/pg_ident.conf -c hot_standby=on", b.dir)
	took, err := timeToStream(ctx, b.primary, "bare", func() error {
		return run(program,
			[]string{"touch", filepath.Join(b.dir, "standby.signal")},
			[]string{"pg_ctl", "start", "--no-wait", "--pgdata=" + b.dir, "--log=" + b.dir + ".log", "--options=" + options})
	})
	if err != nil {
		serverLog, _ := os.ReadFile(b.node.Path(b.dir + ".log"))
		return 0, fmt.Errorf("bare %s: %w\n%s", program[0], err, serverLog)
	}
	return took, run([]string{"pg_ctl", "stop", "--mode=immediate", "--pgdata=" + b.dir}, []string{"rm", "-r", b.dir}, flush)
}
