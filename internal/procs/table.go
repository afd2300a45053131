package procs

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// An entry is one process as /proc/PID/stat showed it.
type entry struct {
	pid, parent, session int
	name                 string
	state                byte
	hasTerminal          bool
	forked               bool // has started no program since its fork
	started              string
}

const flagForkNoExec = 0x40

func (e entry) dead() bool     { return e.state == 'Z' || e.state == 'X' }
func (e entry) stopped() bool  { return e.state == 'T' || e.state == 't' }
func (e entry) inKernel() bool { return e.state == 'D' }

func (e entry) path(file string) string { return "/proc/" + strconv.Itoa(e.pid) + "/" + file }

// read and link return nothing for a process that is gone or another user's.
func (e entry) read(file string) string {
	content, _ := os.ReadFile(e.path(file))
	return string(content)
}

func (e entry) link(file string) string {
	target, _ := os.Readlink(e.path(file))
	return target
}

func (e entry) args() []string { return strings.Split(e.read("cmdline"), "\x00") }
func (e entry) title() string  { return strings.TrimSpace(e.args()[0]) }

// lookUp reports false for a process that has exited.
func lookUp(pid int) (entry, bool) {
	e := entry{pid: pid}
	stat, _ := os.ReadFile(e.path("stat"))
	left, right := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[right+1:]))
	if left < 0 || right < left || len(fields) < 20 {
		return e, false
	}
	e.name, e.state = string(stat[left+1:right]), fields[0][0]
	e.parent, _ = strconv.Atoi(fields[1])
	e.session, _ = strconv.Atoi(fields[3])
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	e.hasTerminal, e.forked, e.started = fields[4] != "0", flags&flagForkNoExec != 0, fields[19]
	return e, !e.dead()
}

// Lives reports whether a process has yet to exit.
func Lives(pid int) bool {
	_, lives := lookUp(pid)
	return lives
}

// table lists the living processes of the host, apart from the caller.
func table() ([]entry, error) {
	names, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	var all []entry
	self := os.Getpid()
	for _, name := range names {
		if pid, err := strconv.Atoi(name.Name()); err == nil && pid != self {
			if e, ok := lookUp(pid); ok {
				all = append(all, e)
			}
		}
	}
	return all, nil
}

// family returns the roots, then all that descend from them. Every backend
// leads a session, which still shows descent once a link in between has died.
func family(all []entry, isRoot func(entry) bool) []entry {
	var members []entry
	in := map[int]bool{}
	add := func(belongs func(entry) bool) (grew bool) {
		for _, e := range all {
			if !in[e.pid] && belongs(e) {
				in[e.pid], members, grew = true, append(members, e), true
			}
		}
		return grew
	}
	for grew := add(isRoot); grew; {
		grew = add(func(e entry) bool { return in[e.parent] || in[e.session] })
	}
	return members
}
