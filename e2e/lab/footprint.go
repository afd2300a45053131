package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Supervision is what a host runs besides PostgreSQL: the agent and its helpers, and etcd if it has a member.
var Supervision = Target{"all but PostgreSQL", func(p Process) bool { return !PostgreSQL.matches(p) }}

// CPU returns the time that the targets have run for, with their ended threads and children.
func (h *Host) CPU(targets ...Target) (total time.Duration, err error) {
	const tick = 10 * time.Millisecond // the unit of /proc/PID/stat
	processes, err := h.Processes(targets...)
	for _, p := range processes {
		var own unix.Timespec
		stat, gone := statOf(p.pid)
		if gone == nil && unix.ClockGettime(cpuClock(p.pid), &own) == nil {
			total += time.Duration(own.Nano()) + time.Duration(stat.CUTime+stat.CSTime)*tick
		}
	}
	return total, err
}

// cpuClock is clock_getcpuclockid(3).
func cpuClock(pid int) int32 { return int32(^pid<<3 | 2) }

func statOf(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

// Memory is in bytes.
type Memory struct {
	// PSS divides each page among the processes of the host that map it, as on a machine of its own.
	PSS float64
	// LabPSS is the kernel's figure, which divides programs and libraries among all hosts.
	LabPSS float64
	// Anonymous is the part that no file backs, and so the kernel cannot drop.
	Anonymous float64
}

// Memory returns what the targets hold.
func (h *Host) Memory(target Target) (m Memory, err error) {
	processes, err := h.Processes(Everything)
	if err != nil {
		return m, err
	}
	mappings, held := map[uint64]float64{}, []uint64{}
	for _, p := range processes {
		frames, rollup, err := residentPages(p.pid)
		if err != nil && target.matches(p) {
			return m, fmt.Errorf("the memory of %s on %s: %w", p.name, h, err)
		}
		for _, frame := range frames {
			mappings[frame]++
		}
		if target.matches(p) {
			held = append(held, frames...)
			m.LabPSS, m.Anonymous = m.LabPSS+float64(rollup.Pss), m.Anonymous+float64(rollup.Anonymous)
		}
	}
	if len(held) == 0 || slices.Contains(held, 0) {
		return m, fmt.Errorf("no pages of %s on %s can be seen: that takes CAP_SYS_ADMIN", target, h)
	}
	for _, frame := range held {
		m.PSS += float64(os.Getpagesize()) / mappings[frame]
	}
	return m, nil
}

// residentPages returns the physical page behind each resident page of a process, and the kernel's summary.
func residentPages(pid int) (frames []uint64, rollup procfs.ProcSMapsRollup, err error) {
	const entrySize, present, frameMask = 8, 1 << 63, 1<<55 - 1
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, rollup, err
	}
	regions, regionsErr := proc.ProcMaps()
	rollup, rollupErr := proc.ProcSMapsRollup()
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err := errors.Join(regionsErr, rollupErr, err); err != nil {
		return nil, rollup, err
	}
	defer func() { _ = pagemap.Close() }()
	pageSize := uintptr(os.Getpagesize())
	for _, region := range regions {
		if !region.Perms.Read {
			continue // only reserved
		}
		entries := make([]byte, (region.EndAddr-region.StartAddr)/pageSize*entrySize)
		if _, err := pagemap.ReadAt(entries, int64(region.StartAddr/pageSize*entrySize)); err != nil {
			return nil, rollup, err
		}
		for bytes := range slices.Chunk(entries, entrySize) {
			if entry := binary.NativeEndian.Uint64(bytes); entry&present != 0 {
				frames = append(frames, entry&frameMask)
			}
		}
	}
	return frames, rollup, nil
}
