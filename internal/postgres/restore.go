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
)

// The startup process takes a restore_command's death by signal as fatal. This
// prefix lets the shell be told to report an ordinary failure instead.
const interruptPrefix = "trap 'exit 1' USR1; ("

// A standby follows the newest timeline that it finds a history file for, and
// anybody may have left one in the archive. So it gets them by streaming, if it streams at all.
const noHistory = " case %f in *.history) exit 1;; esac; "

func interruptible(command string, streams bool) string {
	if streams {
		command = noHistory + command
	}
	return interruptPrefix + " " + command + "\n); exit $?"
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
