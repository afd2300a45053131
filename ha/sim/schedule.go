package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Result is the outcome of one schedule.
type Result struct {
	Seed uint64
	// Violation is nil if every promise was kept.
	Violation *Violation
	// Limit, if set, is the stated limit of the promises that kept the
	// cluster from becoming whole.
	Limit         string
	Faults, Steps int
	// Recovery is how long the cluster took to become whole after the last fault.
	Recovery time.Duration
}

// Run runs the schedule of a seed.
func Run(seed uint64) Result { return runSchedule(seed, nil) }

// Replay runs the schedule of a seed and writes its story.
func Replay(seed uint64, out io.Writer) (Result, error) {
	var s story
	result := runSchedule(seed, &s)
	for _, line := range s.lines {
		if _, err := fmt.Fprintln(out, line); err != nil {
			return result, err
		}
	}
	return result, nil
}

// A schedule draws a cluster, its clients and its faults from a seed.
type schedule struct {
	*world
	Result
	// pace is the longest that clients wait between commits; zero while they rest.
	pace time.Duration
	// backups are the snapshots that etcd may be restored from.
	backups []store
}

func runSchedule(seed uint64, story *story) (result Result) {
	random := rand.New(rand.NewPCG(seed, 0x706762))
	size := pick(random, []int{1, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5})
	s := &schedule{world: newWorld(size, random), Result: Result{Seed: seed}}
	s.story = story
	defer func() {
		if cause := recover(); cause != nil {
			s.violate(panicked, "%v\n%s", cause, debug.Stack())
		}
		result = s.Result
		result.Violation, result.Limit, result.Steps = s.audit.violation, s.audit.limit, s.steps
	}()

	s.setUp()
	if s.oneIn(12) {
		s.gentleFaults()
	} else {
		s.roughFaults()
	}
	s.recover()
	return result
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (s *schedule) setUp() {
	s.tell(injected, "%d hosts", len(s.hosts))
	for _, c := range slices.Concat(liveChoices, fixedChoices) {
		value := c.values[0]
		if s.oneIn(2) {
			value = pick(s.rand, c.values)
		}
		s.set(c.name, value)
	}
	if s.oneIn(10) {
		s.set("primary_start_timeout", pick(s.rand, []string{"0s", "5s"}))
	}
	s.relaxIfAlone()
	s.etcd.seed()
	if h := pick(s.rand, s.hosts); s.oneIn(4) && len(s.hosts) > 2 {
		h.tags = pick(s.rand, []cluster.Tags{{SyncPriority: 1}, {FailoverPriority: 1}, {FailoverPriority: 2, SyncPriority: 2}})
		s.tell(injected, "%s is tagged %+v", h, h.tags)
	}
	for _, h := range s.hosts {
		h.hooked, h.pooled = s.oneIn(8), s.Seed%4 == 0
		h.walDelay = pick(s.rand, []time.Duration{0, 0, 0, 20 * ms, 600 * ms})
		s.after(s.between(0, 300*ms), nil, h.boot)
	}
	s.pace = pick(s.rand, []time.Duration{500 * ms, 2 * time.Second, 5 * time.Second})
	s.keepWriting()
}

// relaxIfAlone lifts strict mode where it would rightly block commits for ever.
func (s *schedule) relaxIfAlone() {
	if len(s.hosts) == 1 && s.etcd.keys.Settings.Strict {
		s.set("synchronous_mode_strict", "off")
	}
}

// keepWriting is the clients, who try every server, whatever /primary says.
func (s *schedule) keepWriting() {
	if s.pace > 0 {
		s.writeEverywhere()
		s.after(s.between(ms, s.pace), nil, s.keepWriting)
	}
}

func (s *schedule) writeEverywhere() {
	size := wal.LSN(recordSize)
	if s.mishap(100) {
		size = 2 << 20
	}
	for _, h := range s.hosts {
		h.server.commit(size)
	}
}

func (s *schedule) duration() time.Duration {
	longest := pick(s.rand, []time.Duration{100 * ms, time.Second, 4 * time.Second, 4 * time.Second, 10 * time.Second, 20 * time.Second})
	return time.Duration(s.rand.Int64N(int64(longest)))
}

// recover ends every fault and holds the cluster to becoming whole.
func (s *schedule) recover() {
	if s.audit.over() {
		return
	}
	s.tell(injected, "faults stop")
	s.rough = false
	s.healAll()
	s.keepResumed()
	if s.oneIn(3) {
		s.pace = 0
	}
	began := s.now
	if s.becomeWhole() {
		s.Recovery = s.now - began
	}
}

// keepResumed is the operator, undoing what a restored /config brings back.
func (s *schedule) keepResumed() {
	if s.etcd.keys.Settings.Paused || s.etcd.keys.Version.Config == 0 && slices.ContainsFunc(s.hosts, (*host).thinksPaused) {
		s.set("pause", "off")
	}
	s.relaxIfAlone()
	s.after(time.Second, nil, s.keepResumed)
}

func (h *host) thinksPaused() bool { return h.settings.Paused }
