package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Scenario is a cluster that is driven by commands. Everything in it takes
// its shortest time, and nothing goes wrong unless a command says so.
// ha/testdata/README.md lists the commands.
type Scenario struct {
	*world
	// commit is the last that a command asked for.
	commit *record
	// servers and dataIDs are as they were when the cluster was first whole.
	servers [maxHosts]*server
	dataIDs [maxHosts]string
	// told is how many lines of the story Log has returned.
	told int
}

// Do carries out one command. It fails if an expectation or a promise does.
func (s *Scenario) Do(command string) error {
	verb, rest, _ := strings.Cut(command, " ")
	err := s.do(verb, strings.Fields(rest))
	if s.world != nil && s.audit.violation != nil {
		return s.audit.violation
	}
	return err
}

// Log returns what the agents have logged since the last call.
func (s *Scenario) Log() []string {
	if s.world == nil {
		return nil
	}
	var log []string
	for _, line := range s.story.lines[s.told:] {
		if line.kind == decided {
			log = append(log, line.text)
		}
	}
	s.told = len(s.story.lines)
	return log
}

// Story returns all that has happened, with times.
func (s *Scenario) Story() string {
	var text strings.Builder
	if s.world != nil {
		for _, line := range s.story.lines {
			text.WriteString(line.String() + "\n")
		}
	}
	return text.String()
}

func (s *Scenario) do(verb string, args []string) error {
	switch {
	case verb == "hosts":
		return s.makeHosts(args)
	case verb == "cluster":
		return errors.Join(s.makeHosts(args), s.makeCluster())
	case s.world == nil:
		return errors.New("a scenario begins with cluster or hosts")
	}
	var hosts []*host
	for len(args) > len(hosts) && s.host(args[len(hosts)]) != nil {
		hosts = append(hosts, s.host(args[len(hosts)]))
	}
	rest := strings.Join(args[len(hosts):], " ")
	if f := findFault(verb); f != nil && len(args) == f.hosts && len(hosts) == f.hosts {
		s.inject(f, hosts...)
		return nil
	}
	switch verb {
	case "heal":
		if !s.healAll(args...) {
			return errors.New("no such fault is in force")
		}
	case "set":
		name, value, _ := strings.Cut(rest, "=")
		s.set(name, value)
	case "pgbouncer":
		if !s.stagePooler(rest) {
			return errors.New("write: pgbouncer paused, resumed, busy, unreachable, unrouted or well")
		}
	case "snapshot-etcd":
		s.etcd.backup = s.etcd.store
	case "wait":
		d, err := time.ParseDuration(rest)
		s.runUntil(d, nil)
		return err
	case "settle":
		return s.settle()
	case "expect":
		return s.expect(args)
	default:
		if len(hosts) == 0 {
			return errors.New("unknown command, or no host named")
		}
		return s.doOn(hosts, verb, rest)
	}
	return nil
}

func (s *Scenario) doOn(hosts []*host, verb, rest string) error {
	h := hosts[0]
	switch verb {
	case "boot":
		for _, h := range hosts {
			h.boot()
		}
	case "until":
		return s.until(h, rest)
	case "commit":
		size := wal.LSN(recordSize)
		if rest == "10MB" {
			size = 10 << 20
		}
		if s.commit = h.server.commit(size); s.commit == nil && h.diskHung+h.diskFull == 0 {
			return fmt.Errorf("%s takes no writes", h)
		}
		s.runUntil(10*ms, nil)
	case "switchover":
		if len(hosts) > 1 {
			rest = hosts[1].name
		}
		s.switchOver(h, rest)
	case "restart", "reinit", "failover", "force-failover":
		s.operate(verb, h)
	case "tear":
		h.server.tear()
	case "blank-standby-list":
		setup := h.server.setup
		setup.StandbyList = ""
		h.server.reload(setup)
	case "start-by-hand":
		h.startServer(pgstate.Setup{StandbyList: h.lastStandbyList}, !h.data.standby)
	case "foreign-data":
		h.initdb()
	case "fail-next":
		h.doomedJob = rest
	default:
		return errors.New("unknown command")
	}
	return nil
}

// makeHosts takes hosts such as a and b:nofailover, and settings such as ttl=20s.
func (s *Scenario) makeHosts(args []string) error {
	size := slices.IndexFunc(append(args, ""), func(arg string) bool { return len(arg) != 1 && strings.IndexByte(arg, ':') != 1 })
	if size < 1 || size > maxHosts {
		return fmt.Errorf("name from 1 to %d hosts", maxHosts)
	}
	s.world = newWorld(size, nil)
	s.story = &story{}
	for i, h := range s.hosts {
		switch strings.TrimPrefix(args[i], h.name) {
		case "":
		case ":nofailover":
			h.tags.FailoverPriority = 0
		case ":nosync":
			h.tags.SyncPriority = 0
		case ":hooked":
			h.hooked = true
		case ":watched":
			h.watched = true
		case ":pooled":
			h.pooled = true
		case ":preferred":
			h.tags.FailoverPriority = 2
		default:
			return fmt.Errorf("%q is not %s, with or without a known tag", args[i], h)
		}
	}
	for _, setting := range args[size:] {
		name, value, _ := strings.Cut(setting, "=")
		s.set(name, value)
	}
	s.etcd.seed()
	return nil
}

// makeCluster silently brings up a whole cluster that a leads.
func (s *Scenario) makeCluster() error {
	if s.world == nil {
		return nil
	}
	for _, h := range s.hosts {
		h.boot()
		s.runUntil(20*ms, nil)
	}
	if err := s.settle(); err != nil {
		return err
	}
	for i, h := range s.hosts {
		s.servers[i], s.dataIDs[i] = h.server, h.data.id
	}
	s.Log()
	return nil
}

// settle lets what was just done take effect, and then waits for a whole cluster.
func (s *Scenario) settle() error {
	s.runUntil(time.Second, nil)
	if !s.becomeWhole() {
		return errors.New(s.explainFlaw())
	}
	s.runUntil(time.Second, nil)
	return nil
}

// until runs until a host's decision has some text in it.
func (s *Scenario) until(h *host, condition string) error {
	text, err := strconv.Unquote(strings.TrimPrefix(condition, "says "))
	if err != nil {
		return errors.New(`write: until HOST says "TEXT"`)
	}
	if !s.runUntil(recoveryBound, func() bool { return h.agent != nil && strings.Contains(h.agent.logged, text) }) {
		return fmt.Errorf("%s never said so", h)
	}
	return nil
}

// expect takes a subject, and what should be true of it.
func (s *Scenario) expect(args []string) error {
	if len(args) < 2 {
		return errors.New("write: expect SUBJECT FACT")
	}
	facts, want := s.facts(args[0]), strings.Join(args[1:], " ")
	if !slices.Contains(facts, want) {
		return fmt.Errorf("what is true of %s: %q", args[0], facts)
	}
	return nil
}

func (s *Scenario) facts(subject string) (facts []string) {
	note := func(holds bool, yes, no string) {
		facts = append(facts, map[bool]string{true: yes, false: no}[holds])
	}
	switch h, keys := s.host(subject), &s.etcd.keys; {
	case subject == "primary" && s.primary() == nil:
		return []string{"none"}
	case subject == "primary":
		return []string{s.primary().name}
	case subject == "pgbouncer":
		note(s.pooler.paused, "paused", "running")
	case subject == "voters" && keys.Record != nil:
		return []string{keys.Record.Quorum.String()}
	case subject == "key" && keys.Version.Leader == 0:
		return []string{"gone"}
	case subject == "key":
		note(keys.LeaderLease == 0, "armed", "leased")
	case subject == "commit" && s.commit != nil:
		note(s.audit.owed.holds(s.commit), "acknowledged", "unacknowledged")
		if p := s.primary(); p != nil {
			note(p.data.tip.holds(s.commit), "kept", "discarded")
		}
	case h != nil:
		note(h.agent != nil, "has an agent", "has no agent")
		note(h.server != nil, "is running", "is stopped")
		note(h.server.takesWrites(), "takes writes", "takes no writes")
		note(h.agent != nil && h.agent.status.Readable, "serves reads", "serves no reads")
		note(h.server != nil && h.server == s.servers[h.index], "was not restarted", "was restarted")
		if h.data == nil {
			return append(facts, "is empty")
		}
		note(h.data.id == s.dataIDs[h.index], "was not cloned", "was cloned")
		note(h.data.old != nil, "keeps old data", "keeps no old data")
		note(h.data.broken, "is broken", "is intact")
		note(s.commit != nil && h.data.tip.holds(s.commit), "has the commit", "lacks the commit")
		for i, slot := range h.data.slots[:len(s.hosts)] {
			note(slot.exists, "has a slot for "+s.hosts[i].name, "has no slot for "+s.hosts[i].name)
		}
	}
	return facts
}
