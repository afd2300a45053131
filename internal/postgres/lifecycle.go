package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgbin"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/procs"
)

// Start launches PostgreSQL and returns once the postmaster exists. Data that
// is set to be a standby's becomes a primary's only by promotion.
func (s *Server) Start(ctx context.Context, setup pgstate.Setup, asPrimary bool) error {
	if r, _, err := s.current(ctx); err != nil {
		return err
	} else if r != nil {
		return fmt.Errorf("PostgreSQL is already running, as process %d", r.pid)
	}
	data, err := s.dir.Describe(ctx)
	switch {
	case err != nil:
		return err
	case data.Condition != pgstate.Intact:
		return fmt.Errorf("%s is empty or was left broken by a rewind: it needs a new copy of the leader", s.dir.Path())
	case asPrimary && data.Standby:
		return errors.New("a standby's data cannot start as a primary: it must be promoted, to get a timeline of its own")
	}
	if err := fixMode(s.dir.Path()); err != nil {
		return err
	}
	write := s.supersede()
	c, awaited, err := s.configForNow(ctx, setup, true)
	if err != nil {
		return err
	}
	settings := commandLineSettings(c)
	if !asPrimary {
		if err := s.prepareStandby(ctx, settings); err != nil {
			return err
		}
	}
	if _, err := s.writeFiles(c, setup); err != nil {
		return err
	}
	if err := s.makeRoomForData(ctx, c, settings); err != nil {
		return err
	}
	s.setup.Store(&setup)
	s.backUpFiles(c)
	if err = s.launch(ctx, s.arguments(c, settings)); err == nil && awaited != nil {
		go s.catchUp(write, setup, c, awaited)
	}
	return err
}

// prepareStandby marks the data as a standby's, and raises the limits that
// must be no lower than they were on the primary.
func (s *Server) prepareStandby(ctx context.Context, settings map[string]string) error {
	if err := replaceFile(filepath.Join(s.dir.Path(), "standby.signal"), ""); err != nil {
		return err
	}
	if err := s.dir.ForgetSkippedTimelines(); err != nil {
		return err
	}
	control, err := s.bin().ControlData(ctx, s.dir.Path())
	if err != nil {
		return err
	}
	for name, least := range control.Limits() {
		if configured, err := strconv.Atoi(settings[name]); err != nil || configured < least {
			settings[name] = strconv.Itoa(least)
		}
	}
	return nil
}

// fixMode undoes what volume managers do to a directory's permissions.
func fixMode(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || info.Mode().Perm()&0o027 == 0 {
		return err
	}
	return os.Chmod(dir, 0o700)
}

func (s *Server) arguments(c *config.PostgreSQL, settings map[string]string) []string {
	// A data_directory in a file, perhaps copied from another host, would outrank -D.
	args := []string{"-D", s.dir.Path(), "--config-file=" + mainPath(c), "--data_directory=" + s.dir.Path()}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "--"+name+"="+settings[name])
	}
	return args
}

// launchPatience bounds a launch, which is not cancelled with its job: a
// postmaster must not appear after a later Stop found none.
const launchPatience = 10 * time.Second

func (s *Server) launch(ctx context.Context, args []string) error {
	if err := s.tracking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.tracking.Release(1)
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, launchPatience)
	defer cancel()
	s.stopped.swept = false
	pid, err := s.launcher.Start(ctx, s.bin().Path("postgres"), args, pgbin.Env())
	if err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	process, err := procs.Open(pid)
	if err != nil {
		// It has exited already, or else its lock file will give it away.
		process = nil
	}
	s.track(pid, process)
	return nil
}

// CheckPort fails if another program holds the port of a stopped server.
func (s *Server) CheckPort() error {
	if s.run.Load().alive() {
		return nil
	}
	process, err := procs.Postmaster(s.dir.Path())
	if err != nil {
		return err
	}
	if process != nil {
		process.Close()
		return nil
	}
	return portFree(s.config.Load())
}

func portFree(c *config.PostgreSQL) error {
	for _, host := range c.ListenAddresses {
		if host == "*" {
			host = ""
		}
		address := net.JoinHostPort(host, strconv.Itoa(c.Port))
		listener, err := net.Listen("tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("PostgreSQL's address %s is already in use: stop the program that listens there, or change postgresql.listen", address)
		}
		if err == nil {
			_ = listener.Close()
		}
	}
	return nil
}
