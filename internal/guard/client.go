package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/procs"
)

const (
	backstopLag    = 10 * time.Millisecond // the guard's head start over the agent's enforcer
	statusPatience = 10 * time.Millisecond
	startPatience  = 2 * time.Second
	lockPatience   = time.Second // for an agent that was just killed to let go
	retryEvery     = 10 * time.Millisecond
)

// Options say which server to guard.
type Options struct {
	DataDir string
	RunDir  string        // exists, is private, and is the same for every agent of DataDir
	Grace   time.Duration // from suspending to killing
	Log     hclog.Logger
}

// A Client is the agent's side of the guard. It is safe for concurrent use.
type Client struct {
	opts     Options
	log      *backgroundLog
	runDir   *os.File
	lock     *os.File
	cellFile *os.File
	cell     *cell
	backstop *enforcer
	link     atomic.Pointer[link]

	stop    context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
}

// Connect reaches the guard of a data directory, or spawns one.
func Connect(ctx context.Context, opts Options) (*Client, error) {
	if opts.Log == nil {
		opts.Log = hclog.NewNullLogger()
	}
	c := &Client{opts: opts, log: &backgroundLog{to: opts.Log}}
	if err := c.open(ctx); err != nil {
		c.closeFiles()
		return nil, fmt.Errorf("cannot guard %s: %w", opts.DataDir, err)
	}
	c.backstop = &enforcer{
		dataDir: c.opts.DataDir, grace: opts.Grace, lag: backstopLag,
		log: c.log, deadline: c.cell.load, wake: make(chan struct{}, 1),
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.workers.Go(func() { c.backstop.run(ctx) })
	c.workers.Go(func() { c.supervise(ctx) })
	return c, nil
}

func (c *Client) open(ctx context.Context) (err error) {
	if c.opts.DataDir, err = filepath.Abs(c.opts.DataDir); err != nil {
		return err
	}
	if c.opts.RunDir, err = filepath.Abs(c.opts.RunDir); err != nil {
		return err
	}
	if c.runDir, err = os.Open(c.opts.RunDir); err != nil {
		return err
	}
	if err := c.excludeOtherAgents(); err != nil {
		return err
	}
	if c.cell, c.cellFile, err = newCell(); err != nil {
		return err
	}
	return c.reach(ctx)
}

func (c *Client) excludeOtherAgents() (err error) {
	path := filepath.Join(c.opts.RunDir, fileName(c.opts.DataDir, "lock"))
	if c.lock, err = os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < lockPatience; time.Sleep(retryEvery) {
		if err := unix.Flock(int(c.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
	}
	return fmt.Errorf("another agent is running on this data directory (it holds %s): stop that one first", path)
}

func (c *Client) reach(ctx context.Context) error {
	addr := socketAddr(c.runDir, c.opts.DataDir)
	l, err := dial(addr, c.cellFile)
	for _, absent := range []error{unix.ENOENT, unix.ECONNREFUSED, unix.ECONNRESET, unix.EPIPE, unix.ESRCH} {
		if errors.Is(err, absent) {
			if err = spawn(ctx, c.opts); err == nil {
				l, err = dial(addr, c.cellFile)
			}
			break
		}
	}
	if err != nil {
		return fmt.Errorf("reach the guard in %s: %w", c.opts.RunDir, err)
	}
	if old := c.link.Swap(l); old != nil {
		old.close()
		l.announce() // a deadline may have gone to the old link since the dial
	}
	return nil
}

// supervise replaces a guard that dies.
func (c *Client) supervise(ctx context.Context) {
	for pause := retryEvery; ; {
		select {
		case <-c.link.Load().broken:
		case <-ctx.Done():
			return
		}
		err := c.reach(ctx)
		if ctx.Err() != nil {
			return
		}
		c.log.act("replace the guard: it has exited", err)
		if pause = min(2*pause, time.Second); err == nil {
			pause = retryEvery
		}
		time.Sleep(pause)
	}
}

// SetDeadline says until when PostgreSQL may run; mono.Forever for no limit.
// It never blocks, and the deadline holds even if the caller dies as it returns.
func (c *Client) SetDeadline(until mono.Instant) {
	until = max(until, 0)
	if needsAnnouncing(c.cell.swap(until), until) {
		c.link.Load().announce()
		c.backstop.poke()
	}
}

// Start has the guard start the postmaster as its child, in the data directory.
// As for exec.Command, args omit the program's name, and a nil env is the caller's.
func (c *Client) Start(ctx context.Context, path string, args, env []string) (pid int, err error) {
	if env == nil {
		env = os.Environ()
	}
	// The guard searches no PATH, and with no bin_dir this is a bare name.
	if path, err = exec.LookPath(path); err != nil {
		return 0, fmt.Errorf("cannot start PostgreSQL: %w; put its programs on PATH, or set postgresql.bin_dir", err)
	}
	if err := procs.ClearStaleLocks(c.opts.DataDir); err != nil {
		return 0, fmt.Errorf("cannot start PostgreSQL: %w", err)
	}
	req := request{Start: &program{Path: path, Args: args, Env: withoutSystemd(env)}}
	l := c.link.Load()
	attempt, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	rep, err := l.call(attempt, req)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errTooLong) {
		c.log.act("kill the guard: it does not answer", nil)
		l.kill()
		retry, cancel := context.WithTimeout(ctx, agentPatience)
		defer cancel()
		// The next link too may lead to the dying guard, whose socket can outlast its connections.
		for err != nil && retry.Err() == nil {
			if next := c.link.Load(); next != l {
				l = next
				rep, err = l.call(retry, req)
			}
			time.Sleep(time.Millisecond)
		}
	}
	if err == nil && rep.Error != "" {
		err = errors.New(rep.Error)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start PostgreSQL: %w", err)
	}
	return rep.Pid, nil
}

// withoutSystemd keeps PostgreSQL from telling systemd, in the agent's name, that the service is stopping.
func withoutSystemd(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "NOTIFY_SOCKET" || name == "WATCHDOG_USEC" || name == "WATCHDOG_PID"
	})
}

// ExitStatus says how the guard's latest child ended. It reports false if pid
// is another process or still runs, or if the guard does not answer at once.
func (c *Client) ExitStatus(ctx context.Context, pid int) (syscall.WaitStatus, bool) {
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	rep, err := c.link.Load().call(ctx, request{StatusOf: pid})
	if err != nil || pid == 0 || rep.Pid != pid {
		return 0, false
	}
	return rep.Status, true
}

// Close leaves the guard and its deadline running.
func (c *Client) Close() { c.end(func(*link) {}) }

// Dismiss ends the guard and closes the client. Stop PostgreSQL first.
func (c *Client) Dismiss() {
	c.end(func(l *link) {
		l.kill()
		<-l.process.Exited()
	})
}

func (c *Client) end(farewell func(*link)) {
	c.closing.Do(func() {
		c.stop()
		c.workers.Wait()
		l := c.link.Load()
		farewell(l)
		l.close()
		c.closeFiles()
	})
}

func (c *Client) closeFiles() {
	for _, file := range []*os.File{c.cellFile, c.lock, c.runDir} {
		_ = file.Close() // harmless on nil
	}
}
