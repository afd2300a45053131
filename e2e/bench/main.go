// Command bench measures what clients see when a cluster's parts fail, with
// pgbaton and with Patroni. It needs root. It prints Markdown, and fails if
// pgbaton loses a commit, has two writers, or does not heal.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A system is an agent and its settings.
type system struct {
	name string
	// patroni is empty for pgbaton.
	patroni string
	dynamic lab.Settings
}

func (s system) isPgbaton() bool { return s.patroni == "" }

func allSystems() []system {
	patroni := cmp.Or(os.Getenv("PATRONI"), "patroni")
	// Patroni never rewinds by default, and so could not heal between runs.
	defaults := lab.Settings{"postgresql.use_pg_rewind": true}
	tuned := lab.Settings{"ttl": 20, "loop_wait": 1, "retry_timeout": 3, "primary_start_timeout": 0, "synchronous_mode": true}
	maps.Copy(tuned, defaults)
	return []system{{name: "pgbaton"}, {"patroni", patroni, defaults}, {"patroni-tuned", patroni, tuned}}
}

// A plan is what the flags ask for.
type plan struct {
	systems           []system
	scenarios         []scenario
	studies           []study
	rejoin, large     bool
	runs, patroniLabs int
	largeMegabytes    int
	bound             time.Duration
}

// A study measures one feature of pgbaton, alone on the machine, and prints its own table.
type study struct {
	name string
	run  func(context.Context, plan) error
}

var studies = []study{{"rest", studyREST}, {"ctl", studyCtl}, {"bootstrap", studyBootstrap}, {"slots", studySlots}, {"routes", studyRoutes}, {"pgbouncer", studyPgBouncer}, {"proxy-throughput", proxyThroughput}}

const rejoinName, largeName = "rejoin", "large"

func parseFlags() (plan, error) {
	var p plan
	var systemNames, scenarioNames []string
	for _, s := range allSystems() {
		systemNames = append(systemNames, s.name)
	}
	for _, s := range allScenarios() {
		scenarioNames = append(scenarioNames, s.name)
	}
	scenarioNames = append(scenarioNames, rejoinName, largeName)
	for _, s := range studies {
		scenarioNames = append(scenarioNames, s.name)
	}
	systems := flag.String("systems", strings.Join(systemNames, ","), "systems to measure; $PATRONI is Patroni's command")
	scenarios := flag.String("scenarios", strings.Join(scenarioNames, ","), "scenarios to run")
	flag.IntVar(&p.runs, "runs", 5, "runs of each scenario")
	flag.IntVar(&p.patroniLabs, "patroni-labs", 6, "Patroni clusters to run at once; pgbaton's always run alone")
	flag.IntVar(&p.largeMegabytes, "large-mb", 2048, "size of the database in the scenario large")
	flag.DurationVar(&p.bound, "bound", time.Minute, "how long to wait for a failover before mending the fault")
	flag.Parse()
	if flag.NArg() > 0 || p.runs < 1 || p.patroniLabs < 1 || p.largeMegabytes < 1 || p.bound <= 0 {
		return p, errors.New("give only flags, with numbers above zero; -h lists them")
	}
	wantedSystems, systemsErr := choose("system", *systems, systemNames)
	wanted, scenariosErr := choose("scenario", *scenarios, scenarioNames)
	p.systems = slices.DeleteFunc(allSystems(), func(s system) bool { return !wantedSystems[s.name] })
	p.scenarios = slices.DeleteFunc(allScenarios(), func(s scenario) bool { return !wanted[s.name] })
	p.studies = slices.DeleteFunc(slices.Clone(studies), func(s study) bool { return !wanted[s.name] || !wantedSystems["pgbaton"] })
	p.rejoin, p.large = wanted[rejoinName], wanted[largeName] && wantedSystems["pgbaton"]
	return p, errors.Join(systemsErr, scenariosErr)
}

func choose(kind, list string, known []string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for name := range strings.SplitSeq(list, ",") {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q: choose from %s", kind, name, strings.Join(known, ", "))
		}
		chosen[name] = true
	}
	return chosen, nil
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	p, err := parseFlags()
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return lab.ErrNeedsRoot
	}
	for _, s := range p.systems {
		if command := strings.Fields(s.patroni); len(command) > 0 {
			if _, err := exec.LookPath(command[0]); err != nil {
				return fmt.Errorf("%w: install Patroni, set PATRONI, or pass -systems pgbaton", err)
			}
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := printSetting(p); err != nil {
		return err
	}
	faults, rejoins, large := p.measure(ctx)
	printFaults(faults)
	printRejoins(rejoins)
	printLarge(large, p.largeMegabytes)
	var errs []error
	for _, study := range p.studies {
		if ctx.Err() == nil {
			errs = append(errs, study.run(ctx, p))
		}
	}
	errs = append(errs, ctx.Err())
	for _, series := range faults {
		errs = append(errs, series.verdict())
	}
	for _, series := range rejoins {
		if series.system.isPgbaton() {
			errs = append(errs, series.err)
		}
	}
	if large != nil {
		errs = append(errs, large.err)
	}
	return errors.Join(errs...)
}

// measure runs pgbaton's series one at a time, and then Patroni's.
func (p plan) measure(ctx context.Context) (faults []*faultSeries, rejoins []*rejoinSeries, large *largeSeries) {
	var alone, together []func()
	for _, scenario := range p.scenarios {
		for _, system := range p.systems {
			series := &faultSeries{scenario: scenario, system: system}
			measure := func() { series.measure(ctx, p) }
			switch {
			case system.isPgbaton():
				alone = append(alone, measure)
			case scenario.dynamic == nil:
				together = append(together, measure)
			default:
				continue
			}
			faults = append(faults, series)
		}
	}
	if p.rejoin {
		// A rejoin is all work and no waiting, so Patroni's runs alone too.
		for _, system := range p.systems {
			series := &rejoinSeries{system: system}
			rejoins, alone = append(rejoins, series), append(alone, func() { series.err = series.measure(ctx, p) })
		}
	}
	if p.large {
		large = &largeSeries{}
		alone = append(alone, func() { large.err = large.measure(ctx, p) })
	}
	runAll(ctx, alone, 1)
	runAll(ctx, together, p.patroniLabs)
	return faults, rejoins, large
}

func runAll(ctx context.Context, jobs []func(), atOnce int) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, job := range jobs {
		group.Go(func() error {
			if ctx.Err() == nil {
				job()
			}
			return nil
		})
	}
	_ = group.Wait() // each series keeps its own error
}

// healTimeout is how long a cluster gets to become whole.
const healTimeout = 3 * time.Minute

// withCluster calls use with a new, whole cluster. If that fails, or with
// PGBATON_KEEP set, it shows the agents' last lines.
func withCluster(ctx context.Context, s system, options lab.Options, use func(*lab.Lab) error) (err error) {
	dynamic := lab.Settings{}
	maps.Copy(dynamic, s.dynamic)
	maps.Copy(dynamic, options.Dynamic)
	options.Patroni, options.Dynamic = s.patroni, dynamic
	setup, cancel := context.WithTimeout(ctx, 2*healTimeout)
	defer cancel()
	l, err := lab.New(setup, options)
	if err != nil {
		return err
	}
	defer func() {
		if (err != nil || os.Getenv("PGBATON_KEEP") != "") && ctx.Err() == nil {
			log.Printf("%s: %v\n%s", s.name, err, l.Postmortem())
		}
		err = errors.Join(err, l.Close())
	}()
	if err := l.StartAgents(); err != nil {
		return err
	}
	if _, err := waitWhole(ctx, l); err != nil {
		return err
	}
	return use(l)
}

func waitWhole(ctx context.Context, l *lab.Lab, absent ...*lab.Host) (*lab.Host, error) {
	ctx, cancel := context.WithTimeout(ctx, healTimeout)
	defer cancel()
	return l.WaitWhole(ctx, absent...)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
