package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A watchdogOf is the pipe that stands in for a node's watchdog device.
type watchdogOf struct {
	*lab.Watchdog
	s *story
}

func (s *story) watchdogOf(node *lab.Host) watchdogOf {
	s.t.Helper()
	s.must(node.MakeWatchdog())
	w, err := node.Watch()
	s.must(err)
	s.t.Cleanup(w.Close)
	return watchdogOf{w, s}
}

func (w watchdogOf) isFed() {
	w.s.t.Helper()
	before := len(w.Written())
	w.s.eventually(func() error {
		return require(strings.HasSuffix(w.Written()[before:], ".."), "the watchdog is not fed: %q", w.Written())
	})
}

func (w watchdogOf) isDisarmed() {
	w.s.t.Helper()
	w.s.eventually(func() error {
		return require(strings.HasSuffix(w.Written(), "V"), "the watchdog is not disarmed: %q", w.Written())
	})
}

func TestHostWatchdogRunsOnlyUnderAPrimary(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 2, SmallSegments: true,
		Local: lab.Settings{"watchdog.mode": "required"}, Dynamic: lab.Settings{"failover_timeout": 4}})
	first, second := s.Nodes[0], s.Nodes[1]
	barred := func(want bool) {
		t.Helper()
		s.eventually(func() error {
			_, status, err := second.Get(s.ctx, "/patroni")
			return errors.Join(err, require(hasField(status, "watchdog_failed") == want, "the status is %s", status))
		})
	}

	// With no device a node follows, but neither creates the cluster nor takes it over.
	s.must(second.StartAgent())
	s.logs(second, time.Time{}, "waiting for another member to create the cluster: the watchdog")
	firstDog := s.watchdogOf(first)
	s.same("the primary", s.launch(), first)
	firstDog.isFed()
	s.logs(first, time.Time{}, "timeout=25s")
	barred(true)
	s.must(require(first.Switchover(s.ctx, second) != nil, "a node with no watchdog took over"))
	s.undisturbed(first)
	secondDog := s.watchdogOf(second)
	barred(false)

	s.patchConfig(first, `{"ttl":40}`)
	s.logs(first, time.Time{}, "timeout=35s")
	s.configure(first, lab.Settings{"watchdog.safety_margin": -1})
	s.must(first.Signal(syscall.SIGHUP, lab.Agent))
	s.logs(first, time.Time{}, "timeout=20s")

	s.patchConfig(first, `{"pause":true}`)
	firstDog.isDisarmed()
	s.patchConfig(first, `{"pause":null}`)
	firstDog.isFed()
	s.stop(first, syscall.SIGUSR2)
	firstDog.isDisarmed()
	s.must(first.StartAgent())
	firstDog.isFed()
	s.whole()
	s.same("what a standby wrote to its watchdog", secondDog.Written(), "")

	s.must(first.Switchover(s.ctx, second))
	s.same("the primary", s.whole(), second)
	firstDog.isDisarmed()
	secondDog.isFed()

	// A dead agent leaves the countdown running, for its next run to end.
	s.must(second.Kill(lab.Agent))
	s.successorOf(second)
	s.must(require(strings.HasSuffix(secondDog.Written(), "."), "a killed agent disarmed the watchdog"))
	s.must(second.StartAgent())
	secondDog.isDisarmed()
	s.same("the primary", s.end(), first)

	s.stop(first, syscall.SIGTERM)
	firstDog.isDisarmed()
}

func TestHostSystemdHearsFromTheAgentAlone(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1, SmallSegments: true})
	node, path := s.Nodes[0], filepath.Join(s.Shared, "notify")
	socket, err := net.ListenPacket("unixgram", path)
	s.must(errors.Join(err, os.Chmod(path, 0o666)))
	defer func() { _ = socket.Close() }()
	var mu sync.Mutex
	var unread []string
	go func() {
		for packet := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(packet)
			if err != nil {
				return
			}
			mu.Lock()
			unread = append(unread, string(packet[:n]))
			mu.Unlock()
		}
	}()
	hears := func(beginnings ...string) {
		t.Helper()
		for _, beginning := range beginnings {
			s.eventually(func() error {
				mu.Lock()
				defer mu.Unlock()
				at := slices.IndexFunc(unread, func(message string) bool { return strings.HasPrefix(message, beginning) })
				unread = unread[at+1:]
				return require(at >= 0, "no %q among %q", beginning, unread)
			})
		}
	}

	node.Agent, err = node.Start("env", "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=2000000", "pgbaton", s.ConfigFile)
	s.must(err)
	hears("READY=1", "STATUS=leading, as the only member", "WATCHDOG=1", "WATCHDOG=1")
	s.same("systemd's variables in PostgreSQL's environment", s.sql(node, "CREATE TEMP TABLE env (line text)",
		"COPY env FROM PROGRAM 'env'", "SELECT string_agg(line, ' ') FROM env WHERE line ~ '^(NOTIFY_|WATCHDOG_)'"), "")
	s.must(node.Signal(syscall.SIGHUP, lab.Agent))
	hears("RELOADING=1\nMONOTONIC_USEC=", "READY=1")
	s.stop(node, syscall.SIGTERM)
	hears("STOPPING=1")
	// The default mode has no word to say of an absent device.
	s.none("mention", s.decisions(node, time.Time{}).With("watchdog"))
}

func TestHostProcessOneReapsOrphansAndPassesSignalsOn(t *testing.T) {
	s := stage(t, lab.Options{Nodes: 1, SmallSegments: true})
	node, pidFile := s.Nodes[0], filepath.Join(s.Home, "unshare.pid")
	container := func(config string) (err error) {
		node.Agent, err = node.StartAsRoot("sh", "-c", `echo $$ >"$1"; exec unshare --pid --fork --mount-proc `+
			`--setuid "$(stat -c %u "$HOME")" --setgid "$(stat -c %g "$HOME")" pgbaton "$2"`, "container", pidFile, config)
		return err
	}
	inside := func(script string) (string, error) {
		output, err := node.RunAsRoot(s.ctx, "sh", "-c",
			`ns=/proc/$(cat "$1")/ns; exec nsenter --pid="$ns/pid_for_children" --mount="$ns/mnt" sh -c "$2"`, "enter", pidFile, script)
		return strings.TrimSpace(output), err
	}
	do := func(script string) string {
		t.Helper()
		output, err := inside(script)
		s.must(err)
		return output
	}

	s.must(container(filepath.Join(s.Home, "absent.yml")))
	s.same("the exit status with no configuration", s.exitStatus(node), 1)

	s.must(container(s.ConfigFile))
	s.launch()
	s.same("process 1", do("cat /proc/1/comm"), "pgbaton")
	orphans := do(`for i in 1 2 3 4 5 6 7 8; do sleep 0.3 >/dev/null 2>&1 & echo /proc/$!; done | xargs`)
	s.eventually(func() error {
		_, err := inside("for p in " + orphans + "; do ! cat $p/stat 2>/dev/null || exit 1; done")
		return err
	})

	do("kill -HUP 1")
	s.logs(node, time.Time{}, "reloaded the configuration")
	restarted := time.Now()
	do("kill -USR2 1")
	s.logs(node, restarted, "resuming as the leader")
	s.whole()
	s.undisturbed(node)
	s.end()

	// The shell that sends the signal may be swept away with the container.
	_, _ = inside("kill -TERM 1")
	s.same("the container's exit status", s.exitStatus(node), 0)
	s.logs(node, restarted, "database system is shut down")
}

func TestHostClockStepsHaveNoEffect(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2, SmallSegments: true, Dynamic: lab.Settings{"failover_timeout": 10, "loop_wait": 1}})
	standby, leases := s.Others(primary)[0], s.memberLeases()
	step := func(node *lab.Host, offset time.Duration) {
		t.Helper()
		err := node.SetClock(offset)
		if errors.Is(err, lab.ErrClockUnsupported) {
			t.Skip(err)
		}
		s.must(err)
		shows := func(who, epoch string) error {
			seconds, err := strconv.ParseFloat(epoch, 64)
			off := time.Until(time.Unix(int64(seconds), 0))
			return errors.Join(err, require((off-offset).Abs() < time.Minute, "the clock of %s is off by %s, not %s", who, off, offset))
		}
		s.must(shows("PostgreSQL", s.sql(node, "SELECT extract(epoch FROM now())")))
		s.eventually(func() error {
			_, status, err := node.Get(s.ctx, "/patroni")
			return errors.Join(err, shows("the agent", fieldOf(status, "dcs_last_seen")))
		})
	}

	began := time.Now()
	for _, offset := range []time.Duration{5 * time.Minute, -5 * time.Minute} {
		step(primary, offset)
		step(standby, -offset)
		s.renews(leases)
		s.same("the primary", s.whole(), primary)
		s.acknowledged()
		s.ask(primary, http.MethodGet, "/liveness", "", http.StatusOK)
	}
	s.undisturbed(primary)
	s.none("suspension", s.Log.Lines().Since(began).With("suspend"))
	s.same("the voters", fmt.Sprint(s.voters()), fmt.Sprint([]string{standby.Name}))

	s.must(primary.Kill(lab.PostgreSQL))
	s.successorOf(primary)
	s.end()
}
