package postgres

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/pgbaton/pgbaton/internal/datadir"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// The startup process takes a restore_command's death by signal as fatal. This
// prefix lets the shell be told to report an ordinary failure instead.
const interruptPrefix, restoreSuffix = "trap 'exit 1' USR1; (", "\n); exit $?"

// checkFork fails if a segment compares as given with the one in which a history file ends its timeline.
// A former primary may have archived past that point, and PostgreSQL would replay it.
// Its arguments are the comparison, the segment size and the file.
const checkFork = `f=%%f; while read t at _; do case $t in $((0x${f%%%%????????????????}))) ` +
	`exit $((0x${f#????????} %s (0x${at%%%%/*} << 32 | 0x${at#*/} / %d)));; esac; done 2>/dev/null <%s`

const findNewestHistory = `for h in pg_wal/*.history; do :; done; [ -e $h ] || exit 0; `

// restoreCommand returns what a standby that has an upstream runs in place of the user's command.
func restoreCommand(command string, setup pgstate.Setup, segmentSize uint64) string {
	streams := setup.Upstream.ConnURL != ""
	if strings.TrimSpace(command) == "" || streams && setup.Awaited {
		return ""
	}
	cases := "*.history) ;;"
	if streams {
		// A standby follows the newest timeline that it finds a history file for, and anybody may have left one in the archive.
		cases = "*.history) exit 1;;"
	}
	switch {
	case !streams && (setup.Upstream.Remote || setup.Timeline == 0):
		// Only the archive names the timeline. A server that asks for a later segment than the fork's is not taking that fork.
		cases += " *) (" + findNewestHistory + fmt.Sprintf(checkFork, "==", segmentSize, "$h") + ") || exit 1;;"
	case setup.Timeline > 1:
		check := fmt.Sprintf(checkFork, ">=", segmentSize, "pg_wal/"+datadir.HistoryName(setup.Timeline))
		cases += fmt.Sprintf(" %08X*) ;; *) (%s) || exit 1;;", uint32(setup.Timeline), check)
	}
	return interruptPrefix + " case %f in " + cases + " esac\n" + command + restoreSuffix
}

// UsersRestoreCommand returns a server's restore_command without what the agent has put around it.
func UsersRestoreCommand(setting string) string {
	_, rest, _ := strings.Cut(setting, "\n")
	if command, wrapped := strings.CutSuffix(rest, restoreSuffix); wrapped && strings.HasPrefix(setting, interruptPrefix) {
		return command
	}
	return setting
}

// archivePatience is all that a slow archive may add to a promotion.
const archivePatience = time.Second

// SkipArchivedTimelines keeps the coming promotion from taking the number of a
// timeline in the archive, whose segments would pass for its own. PostgreSQL
// cannot look for itself, because a detached standby has no restore_command.
func (s *Server) SkipArchivedTimelines(ctx context.Context) error {
	command := s.config.Load().Recovery["restore_command"]
	if strings.TrimSpace(command) == "" {
		return nil
	}
	history, err := datadir.NewestHistory(s.dir.WALDir())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, archivePatience)
	defer cancel()
	// These are the values that PostgreSQL gives for a history file.
	const target, restartPoint = "pg_wal/RECOVERYHISTORY", "000000000000000000000000"
	for timeline := history.Tip().Timeline + 1; ; timeline++ {
		cmd := pgbin.Shell(ctx, strings.NewReplacer("%%", "%", "%p", target, "%r", restartPoint,
			"%f", datadir.HistoryName(timeline)).Replace(command))
		cmd.Dir = s.dir.Path()
		runErr := cmd.Run()
		if fetched := os.Remove(filepath.Join(cmd.Dir, target)) == nil; runErr != nil || !fetched {
			if ctx.Err() != nil {
				s.log.Warn("restore_command has not said in time whether the archive has this timeline", "timeline", timeline)
			}
			return nil
		}
		s.log.Warn("skipping a timeline number that the archive has from another promotion", "timeline", timeline)
		if err := s.dir.SkipTimeline(timeline); err != nil {
			return err
		}
	}
}

// InterruptRestore makes the restore_command that the given startup process is
// running fail. It reports false if the command was not configured by this
// package, so that killing it would bring the server down.
func (s *Server) InterruptRestore(ctx context.Context, startupPid int) (bool, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return false, fmt.Errorf("list processes: %w", err)
	}
	children := map[int][]procfs.Proc{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p)
		}
	}
	for _, shell := range children[startupPid] {
		args, err := shell.CmdLine()
		if err != nil || len(args) == 0 {
			continue
		}
		if !strings.HasPrefix(args[len(args)-1], interruptPrefix) {
			return false, nil
		}
		// A shell with no child may not have set its trap yet.
		doomed := slices.Clone(children[shell.PID])
		if len(doomed) == 0 {
			continue
		}
		Signal(shell.PID, syscall.SIGUSR1)
		for i := 0; i < len(doomed); i++ {
			Signal(doomed[i].PID, syscall.SIGKILL)
			doomed = append(doomed, children[doomed[i].PID]...)
		}
	}
	return true, ctx.Err()
}
