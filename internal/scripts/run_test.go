package scripts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestArgumentsStayTextAndOutputStaysOutOfTheError(t *testing.T) {
	t.Setenv("PATRONI_SUPERUSER_PASSWORD", "secret")
	words, lines := []string{"$(id); `id`", "a  b", "*"}, make(chan string, 9)
	err := Script{
		Name: "hook", OnLine: func(line string) { lines <- line },
		Command: append([]string{"sh", "-c", `printf '%s\n' "$@" "[$PATRONI_SUPERUSER_PASSWORD]"; exit 3`, "sh"}, words...),
	}.Run(t.Context(), hclog.NewNullLogger())
	if err == nil || err.Error() != "hook failed (exit status 3); its output is in the agent's log" {
		t.Fatal(err)
	}
	if got := []string{<-lines, <-lines, <-lines, <-lines}; !slices.Equal(got, append(words, "[]")) {
		t.Errorf("it printed %q", got)
	}
}

func TestKillingAScriptKillsItsChildren(t *testing.T) {
	for _, outlives := range []bool{false, true} {
		ctx, cancel := context.WithCancelCause(t.Context())
		tooSlow, child := errors.New("too slow"), make(chan string, 1)
		err := Script{
			Command: []string{"sh", "-c", "sleep 100 & echo $!; wait"}, Outlives: outlives,
			OnLine: func(pid string) { child <- pid; cancel(tooSlow) },
		}.Run(ctx, hclog.NewNullLogger())
		if !errors.Is(err, tooSlow) {
			t.Fatal(err)
		}
		awaitDeath(t, <-child)
	}
}

func awaitDeath(t *testing.T, pid string) {
	t.Helper()
	if _, err := strconv.Atoi(pid); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join("/proc", pid, "exe")); err != nil {
			return
		}
	}
	t.Fatal("the child lives")
}

// A restore that went on would write into data that the next agent has put back.
func TestAScriptsChildrenDieWithTheAgent(t *testing.T) {
	if os.Getenv("PLAY_THE_AGENT") != "" {
		t.Fatal(Script{
			Command: []string{"sh", "-c", "sleep 100 & echo $!; wait"},
			OnLine:  func(pid string) { fmt.Print(pid); os.Exit(1) },
		}.Run(t.Context(), hclog.NewNullLogger()))
	}
	agent := exec.Command(os.Args[0], "-test.run="+t.Name())
	agent.Env = append(os.Environ(), "PLAY_THE_AGENT=1")
	pid, _ := agent.Output()
	awaitDeath(t, string(pid))
}

func TestAFloodOfOutputIsCutButKeepsItsEnd(t *testing.T) {
	var log bytes.Buffer
	flood := strings.Repeat("x", 1<<20) + "\n" + strings.Repeat("noise\n", 100_000) + "the cause"
	relay(strings.NewReader(flood), hclog.New(&hclog.LoggerOptions{Output: &log}), nil)
	if log.Len() > 50_000 || !strings.Contains(log.String(), "the cause") {
		t.Errorf("logged %d bytes, ending in %q", log.Len(), log.Bytes()[max(0, log.Len()-100):])
	}
}

func TestALaneKeepsOrderAndGetsPastAHang(t *testing.T) {
	path := filepath.Join(t.TempDir(), "calls")
	run := func(leastRunTime time.Duration, scripts ...string) string {
		lane := NewLane(t.Context(), hclog.NewNullLogger(), leastRunTime)
		for _, script := range scripts {
			lane.Add(Script{Command: []string{"sh", "-c", script, path}})
		}
		lane.Wait(time.Minute)
		calls, _ := os.ReadFile(path)
		return string(calls)
	}
	if got := run(time.Minute, `sleep 0.2; echo stop >$0`, `echo start >>$0`); got != "stop\nstart\n" {
		t.Errorf("got %q", got)
	}
	if got := run(10*time.Millisecond, `sleep 30; echo woke >>$0`, `echo next >$0`); got != "next\n" {
		t.Errorf("got %q", got)
	}
}
