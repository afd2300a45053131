package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

const ctlTarget = 0.1

// A ctlCommand is one row of the table. In args, # stands for the number of the run.
type ctlCommand struct {
	title, args string
	// onlyOurs says that patronictl lacks it.
	onlyOurs bool
}

var (
	ctlReads = []ctlCommand{
		{title: "list", args: "list"},
		{title: "topology", args: "topology"},
		{title: "history", args: "history"},
		{title: "show-config", args: "show-config"},
		{title: "dsn", args: "dsn"},
		{title: "version CLUSTER", args: "version " + lab.Scope},
		{title: "explain", args: "explain", onlyOurs: true},
		{title: "slots", args: "slots", onlyOurs: true},
	}
	ctlChanges = []ctlCommand{
		{title: "edit-config", args: "edit-config --force --quiet --pg work_mem=1#MB"},
		{title: "pause --wait", args: "pause --wait"},
		{title: "resume --wait", args: "resume --wait"},
	}
	ctlSwitchover = ctlCommand{title: "switchover", args: "switchover --force"}
)

// ctlTimes has each run's time, by the command's title.
type ctlTimes map[string][]time.Duration

// studyCtl times whole commands of pgbatonctl and patronictl, each on its own agents' cluster.
func studyCtl(ctx context.Context, p plan) error {
	ours, theirs, err := besidePatroni(p, func(s system) (ctlTimes, error) {
		times := ctlTimes{}
		return times, withCluster(ctx, s, lab.Options{}, func(l *lab.Lab) error { return times.measure(ctx, l, s, p.runs) })
	})
	if err != nil {
		return fmt.Errorf("ctl: %w", err)
	}
	header("Command, from start to exit", "`pgbatonctl`", "`patronictl`, "+rivalName, "Ratio", "Target")
	for _, commands := range [][]ctlCommand{ctlReads, ctlChanges, {ctlSwitchover}} {
		for _, c := range commands {
			took, rival, share, target := median(ours[c.title]), "", "", ""
			if times := theirs[c.title]; len(times) > 0 {
				ratio := took.Seconds() / median(times).Seconds()
				if rival, share = inMilliseconds(median(times)), fmt.Sprintf("%.3f", ratio); c.title == "list" {
					target = judge(fmt.Sprint(ctlTarget), ratio <= ctlTarget)
				}
			}
			row("`"+c.title+"`", inMilliseconds(took), rival, share, target)
		}
	}
	return nil
}

func (t ctlTimes) measure(ctx context.Context, l *lab.Lab, s system, runs int) error {
	// The first run reads the program from disk.
	if _, err := timeCtl(ctx, l, s, "list"); err != nil {
		return err
	}
	for _, commands := range [][]ctlCommand{ctlReads, ctlChanges} {
		for run := range runs {
			for _, c := range commands {
				if c.onlyOurs && !s.isPgbaton() {
					continue
				}
				took, err := timeCtl(ctx, l, s, strings.ReplaceAll(c.args, "#", strconv.Itoa(run)))
				if err != nil {
					return err
				}
				t[c.title] = append(t[c.title], took)
			}
		}
	}
	for range runs {
		old, err := waitWhole(ctx, l)
		if err != nil {
			return err
		}
		voters, err := l.Voters(ctx)
		if err != nil {
			return err
		}
		took, err := timeCtl(ctx, l, s, ctlSwitchover.args+" --leader "+old.Name+" --candidate "+voters[0])
		if err != nil {
			return err
		}
		// patronictl exits with success whatever the outcome.
		if primary, err := waitWhole(ctx, l); err != nil {
			return err
		} else if primary == old {
			return fmt.Errorf("%s is still the primary after a switchover", old)
		}
		t[ctlSwitchover.title] = append(t[ctlSwitchover.title], took)
	}
	return nil
}

// timingScript prints the microseconds that a command takes, which leaves out the lab's way onto the host.
const timingScript = `start=${EPOCHREALTIME/./}; "$@" >"$HOME/output" 2>&1 || { cat "$HOME/output"; exit 1; }; echo $((${EPOCHREALTIME/./} - start))`

func timeCtl(ctx context.Context, l *lab.Lab, s system, args string) (time.Duration, error) {
	program := "pgbatonctl"
	if !s.isPgbaton() {
		program = s.patroni + "ctl"
	}
	command := append(strings.Fields(program), "-c", l.ConfigFile)
	command = append(command, strings.Fields(args)...)
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	out, err := l.Clients.Run(ctx, append([]string{"bash", "-c", timingScript, "time"}, command...)...)
	if err != nil {
		return 0, fmt.Errorf("%s %s: %w", program, args, err)
	}
	return time.ParseDuration(strings.TrimSpace(out) + "us")
}
