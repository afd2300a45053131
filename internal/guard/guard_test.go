package guard

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/procs"
)

const shortGrace, endlessGrace = 50 * time.Millisecond, time.Hour

func TestMain(m *testing.M) {
	roles := map[string]func([]string) error{Command: Main, "agent": lapsingAgent}
	if len(os.Args) < 2 || roles[os.Args[1]] == nil {
		pgtest.Main(m)
	}
	if err := roles[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// lapsingAgent sets a deadline and at once sends itself the signal named.
func lapsingAgent(args []string) error {
	c, err := Connect(context.Background(), Options{DataDir: args[0], RunDir: args[1], Grace: endlessGrace})
	if err != nil {
		return err
	}
	fmt.Println("connected")
	c.SetDeadline(clock.Now().Add(300 * time.Millisecond))
	err = syscall.Kill(os.Getpid(), map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP}[args[2]])
	time.Sleep(time.Hour)
	return err
}

type rig struct {
	*testing.T
	opts      Options
	client    *Client
	port, pid int
}

func newRig(t *testing.T, grace time.Duration) *rig {
	t.Parallel()
	r := &rig{T: t, port: pgtest.FreePort(t), opts: Options{
		DataDir: t.TempDir(), RunDir: filepath.Join(t.TempDir(), strings.Repeat("long", 30)), Grace: grace,
	}}
	r.must(os.Mkdir(r.opts.RunDir, 0o700))
	if out, err := exec.Command(filepath.Join(pgtest.BinDir(t), "initdb"), "-N", "-Atrust", "-Upostgres", "--no-locale", r.opts.DataDir).CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	r.connect()
	t.Cleanup(func() {
		r.client.Close()
		r.must(procs.Kill(context.Background(), r.opts.DataDir))
		r.connect()
		r.start()                                    // also proves that a start works after whatever the test did
		r.must(syscall.Kill(r.pid, syscall.SIGQUIT)) // frees the shared memory
		r.awaitGone()
		r.client.Dismiss()
	})
	r.start()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) connect() {
	c, err := Connect(context.Background(), r.opts)
	r.must(err)
	r.client = c
	c.SetDeadline(mono.Forever)
}

func (r *rig) start() {
	var err error
	r.pid, err = r.client.Start(context.Background(), filepath.Join(pgtest.BinDir(r), "postgres"),
		[]string{"-D", r.opts.DataDir, "-p", fmt.Sprint(r.port), "-h", "127.0.0.1", "-k", "", "-F", "-c", "log_min_messages=panic"}, nil)
	r.must(err)
	r.await("PostgreSQL to answer", func() bool { return r.exec("select") == nil })
}

func (r *rig) exec(sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, fmt.Sprintf("host=127.0.0.1 port=%d user=postgres sslmode=disable", r.port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, sql)
	return err
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			r.Fatalf("gave up waiting for %s: %+v", what, r.census())
		}
	}
}

func (r *rig) census() procs.Census {
	census, err := procs.Count(r.opts.DataDir)
	r.must(err)
	return census
}

func (r *rig) awaitGone() { r.await("the server to go", func() bool { return r.census().Total == 0 }) }

func (r *rig) awaitSuspended() {
	r.await("suspension", func() bool { c := r.census(); return c.Suspended > 0 && c.Running == 0 })
}

func (r *rig) guard() *procs.Process { return r.client.link.Load().process }

func TestDeadlineOutlivesTheAgent(t *testing.T) {
	for _, fate := range []string{"killed", "frozen"} {
		t.Run(fate, func(t *testing.T) {
			r := newRig(t, endlessGrace)
			guardPid := r.guard().Pid
			r.client.Close()
			agent := exec.Command("/proc/self/exe", "agent", r.opts.DataDir, r.opts.RunDir, fate)
			out, err := agent.StdoutPipe()
			r.must(err)
			r.must(agent.Start())
			end := func() { _, _ = agent.Process.Kill(), agent.Wait() }
			defer end()
			_, err = bufio.NewReader(out).ReadString('\n')
			r.must(err)
			r.awaitSuspended()
			end()

			r.connect()
			r.must(r.exec("select"))
			if r.guard().Pid != guardPid {
				t.Error("the restarted agent did not reach the old guard")
			}
		})
	}
}

// An enforcer rests under a distant deadline, and would oversleep a shorter one that is not announced.
func TestRestingGuardHearsOfAShorterDeadline(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.client.stop() // the agent's enforcer
	r.client.workers.Wait()
	for range 3 {
		r.client.SetDeadline(clock.Now())
		for began := time.Now(); r.census().Running > 0; time.Sleep(10 * time.Millisecond) {
			if time.Since(began) > longestRest/2 {
				t.Fatal("the guard slept through the deadline")
			}
		}
		r.client.SetDeadline(clock.Now().Add(time.Hour))
		r.must(r.exec("select"))
	}
}

func TestShorterDeadlineGetsPastASocketFullOfQuestions(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.client.stop()
	r.client.workers.Wait()
	r.client.SetDeadline(clock.Now().Add(time.Hour)) // begins a whole rest
	r.must(r.exec("select"))
	r.must(r.guard().Signal(syscall.SIGSTOP))
	for r.client.link.Load().send([]byte(`{"id":1000,"status_of":1}`)) == nil {
	}
	r.client.SetDeadline(clock.Now())
	r.must(r.guard().Signal(syscall.SIGCONT))
	for began := time.Now(); r.census().Running > 0; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > longestRest/2 {
			t.Fatal("the guard slept through the deadline")
		}
	}
}

func TestUnannouncedRenewalsHoldAndThenLapse(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.client.stop()
	r.client.workers.Wait()
	first := clock.Now().Add(time.Second)
	last := first.Add(time.Second)
	r.client.SetDeadline(first)
	r.client.SetDeadline(last)
	r.awaitSuspended()
	if left := clock.Until(last); left > 0 {
		t.Errorf("suspended %s before the deadline", left)
	}
}

func TestGuardKillsAfterTheGrace(t *testing.T) {
	r := newRig(t, shortGrace)
	r.client.SetDeadline(clock.Now().Add(100 * time.Millisecond))
	r.client.Close()
	r.awaitGone()
}

func TestAgentStandsInForAFrozenGuard(t *testing.T) {
	r := newRig(t, shortGrace)
	r.must(r.guard().Signal(syscall.SIGSTOP))
	for range 10000 { // more than the socket holds
		r.client.SetDeadline(mono.Forever)
	}
	r.client.SetDeadline(clock.Now())
	r.awaitGone()
	r.client.SetDeadline(mono.Forever)
	r.start()
}

func TestKilledGuardTakesItsServerAndIsReplaced(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.must(r.guard().Signal(syscall.SIGKILL))
	r.awaitGone()
	r.start()
}

func TestSuspensionOutlivesBothEnforcers(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.client.SetDeadline(clock.Now())
	r.awaitSuspended()
	r.client.Dismiss()
	if c := r.census(); c.Running > 0 || c.Total == 0 {
		t.Fatalf("after the guard's death: %+v", c)
	}
	r.connect()
	r.awaitGone() // resumed, it acts on the parent-death signal
}

func TestOrphanBackendStopsCommitting(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.must(r.exec("create table t()"))
	ended := make(chan error, 1)
	go func() { ended <- r.exec("do $$ begin loop insert into t default values; commit; end loop; end $$") }()
	r.await("a commit", func() bool { return r.exec("select 1/count(*) from t") == nil })
	r.must(syscall.Kill(r.pid, syscall.SIGKILL))
	r.awaitGone()
	<-ended
	r.await("the exit status", func() bool {
		status, known := r.client.ExitStatus(t.Context(), r.pid)
		return known && status.Signal() == syscall.SIGKILL
	})
}

func TestRenewalsLeaveAnotherFreezeAlone(t *testing.T) {
	r := newRig(t, endlessGrace)
	r.must(syscall.Kill(r.pid, syscall.SIGSTOP))
	frozen := func() bool { c := r.census(); return c.Running < c.Total }
	r.await("the freeze", frozen)
	r.client.Close()
	r.connect()
	for range 10 {
		r.client.SetDeadline(clock.Now().Add(time.Hour))
		time.Sleep(20 * time.Millisecond)
	}
	if !frozen() {
		t.Error("the postmaster was resumed")
	}
}

func TestGuardRefusesASecondAgentAndLeavesOnlyWhenIdle(t *testing.T) {
	r := newRig(t, endlessGrace)
	guard, err := procs.Open(r.guard().Pid)
	r.must(err)
	defer guard.Close()
	r.must(guard.Signal(syscall.SIGTERM))
	if _, err := Connect(t.Context(), r.opts); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("second agent: %v", err)
	}
	r.client.Close()
	r.must(r.exec("select"))
	r.must(syscall.Kill(r.pid, syscall.SIGINT))
	r.await("the guard to exit", func() bool { return !guard.Alive() })
}
