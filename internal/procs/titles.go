package procs

import (
	"strings"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

// Titles may carry cluster_name. A client's backend always shows an address,
// which tells it apart whatever its user and database are called.
var (
	startupTitle  = lazy.Regexp(`^postgres: (.*: )?startup( |$)`)
	loggerTitle   = lazy.Regexp(`^postgres: (.*: )?logger$`)
	clientAddress = lazy.Regexp(` (\[local\]|\S+\(\d+\))( |$)`)
)

// Startup returns a postmaster's startup process, which replays WAL; pid is 0
// if there is none. Sleeping means that it waits for an event, not for the disk or a CPU.
func Startup(postmasterPid int) (pid int, title string, sleeping bool, err error) {
	children, err := childrenOf(postmasterPid)
	for _, e := range children {
		if title := e.title(); startupTitle().MatchString(title) && !clientAddress().MatchString(title) {
			if e, lives := lookUp(e.pid); lives { // a state no older than the title
				return e.pid, title, e.state == 'S', nil
			}
		}
	}
	return 0, "", false, err
}

// Clients returns a postmaster's children that may have a client. Until that has
// sent its first message, its backend has no title of its own.
func Clients(postmasterPid int) (pids []int, err error) {
	children, err := childrenOf(postmasterPid)
	for _, e := range children {
		if title := e.title(); !strings.HasPrefix(title, "postgres: ") || clientAddress().MatchString(title) {
			pids = append(pids, e.pid)
		}
	}
	return pids, err
}
