package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pgbaton/pgbaton/internal/pginstall"
)

const (
	rejoinTarget = 700 * time.Millisecond
	largeTarget  = 1.2
)

func printSetting(p plan) error {
	binDir, err := pginstall.Find()
	if err != nil {
		return err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return err
	}
	fmt.Printf("- Hardware: %d × %s, %d GB of memory, shared by all hosts; %s\n",
		runtime.NumCPU(), cpus[0].ModelName, *memory.MemTotal>>20, firstLine("uname", "-srm"))
	fmt.Printf("- pgbaton %s, %s; %s; %s\n", firstLine("git", "describe", "--always", "--dirty"), runtime.Version(),
		firstLine(filepath.Join(binDir, "postgres"), "--version"), firstLine("etcd", "--version"))
	for _, s := range p.systems {
		if !s.isPgbaton() {
			fmt.Printf("- %s: %s with %s; %d clusters at once\n", s.name,
				firstLine(append(strings.Fields(s.patroni), "--version")...), strings.TrimPrefix(fmt.Sprint(s.dynamic), "map"), p.patroniLabs)
		}
	}
	return nil
}

func firstLine(command ...string) string {
	out, err := exec.Command(command[0], command[1:]...).Output()
	if err != nil {
		return "(unknown)"
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}

func header(columns ...string) {
	fmt.Println()
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

func seconds(d time.Duration) string { return fmt.Sprintf("%.3f s", d.Seconds()) }

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func judge(target string, met bool) string {
	if met {
		return target + ": met"
	}
	return target + ": **missed**"
}

const notMeasured = "not measured"

func printFaults(all []*faultSeries) {
	if len(all) == 0 {
		return
	}
	header("Fault", "System", "Median gap", "Worst gap", "Lost commits", "Two-writer overlaps", "Same primary", "Healed", "Target")
	for _, s := range all {
		if len(s.runs) == 0 {
			row(s.scenario.title, s.system.name, notMeasured, "", "", "", "", "", "")
			continue
		}
		t := s.tally()
		outOf := func(n int) string { return fmt.Sprintf("%d of %d", n, len(s.runs)) }
		worst, target := seconds(slices.Max(t.gaps)), ""
		if t.stalled > 0 {
			worst += " (no failover until mended in " + outOf(t.stalled) + ")"
		}
		if s.system.isPgbaton() {
			stayed := s.scenario.rideOut == 0 || t.samePrimary == len(s.runs)
			target = judge(fmt.Sprint(s.scenario.target.Seconds(), " s"), median(t.gaps) <= s.scenario.target && stayed && s.verdict() == nil)
		}
		row(s.scenario.title, s.system.name, seconds(median(t.gaps)), worst,
			fmt.Sprint(t.lost), fmt.Sprint(t.overlaps), outOf(t.samePrimary), outOf(t.healed), target)
	}
}

func printRejoins(all []*rejoinSeries) {
	if len(all) == 0 {
		return
	}
	header("Crashed primary, from its agent's start to streaming", "Median", "Worst", "Runs", "Target")
	for _, s := range all {
		if len(s.times) == 0 {
			row(s.system.name, notMeasured, "", "0", "")
			continue
		}
		target := ""
		if s.system.isPgbaton() {
			target = judge(fmt.Sprint(rejoinTarget.Seconds(), " s"), median(s.times) <= rejoinTarget && s.err == nil)
		}
		row(s.system.name, seconds(median(s.times)), seconds(slices.Max(s.times)), fmt.Sprint(len(s.times)), target)
	}
}

func printLarge(s *largeSeries, megabytes int) {
	if s == nil {
		return
	}
	header(fmt.Sprintf("Database of %d MB, until streaming", megabytes), "pgbaton", "Bare program and a start", "Ratio", "Runs", "Target")
	compare := func(title string, c comparison) {
		if len(c.agent) == 0 {
			row(title, notMeasured, "", "", "0", "")
			return
		}
		ratio := median(c.agent).Seconds() / median(c.bare).Seconds()
		row(title, seconds(median(c.agent)), seconds(median(c.bare)), fmt.Sprintf("%.2f", ratio), fmt.Sprint(len(c.agent)),
			judge(fmt.Sprint(largeTarget), ratio <= largeTarget && s.err == nil))
	}
	compare("Rejoin (`pg_rewind`)", s.rewind)
	compare("Clone (`pg_basebackup`)", s.clone)
}
