package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pgbaton/pgbaton/internal/pginstall"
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
			fmt.Printf("- %s: %s with %s\n", s.name,
				firstLine(append(strings.Fields(s.patroni), "--version")...), strings.TrimPrefix(fmt.Sprint(s.dynamic), "map"))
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

func judge(target string, met bool) string {
	if met {
		return target + ": met"
	}
	return target + ": **missed**"
}

const notMeasured = "not measured"

// noteStolenTime runs a study, and says how much a hypervisor held it up. Short gaps grow with that.
func noteStolenTime(study func() error) error {
	before, beforeErr := processorTime()
	err := study()
	after, afterErr := processorTime()
	busy := func(t procfs.CPUStat) float64 { return t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ + t.Steal }
	if stolen := after.Steal - before.Steal; stolen > 0 {
		fmt.Printf("\nThe hypervisor withheld %.0f%% of the processor time that was asked for.\n", 100*stolen/(busy(after)-busy(before)))
	}
	return errors.Join(beforeErr, err, afterErr)
}

func processorTime() (procfs.CPUStat, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return procfs.CPUStat{}, err
	}
	stat, err := proc.Stat()
	return stat.CPUTotal, err
}
