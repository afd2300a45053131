// Command bench measures what clients see when a cluster's parts fail, with
// pgbaton and with Patroni. It needs root. It prints Markdown, and fails if
// pgbaton loses a commit, has two writers, or does not heal.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// A plan is what the flags ask for.
type plan struct {
	systems           []system
	scenarios         []scenario
	studies           []study
	conditions        []condition
	runs, faultRuns   int
	labs, patroniLabs int
	largeMegabytes    int
	bound             time.Duration
}

// A study measures one feature of pgbaton, alone on the machine, and prints its own table.
type study struct {
	name string
	run  func(context.Context, plan) error
}

var studies = []study{
	{"rejoin", studyRejoin},
	{"large", studyLarge},
	{"conditions", studyConditions},
	{"rest", studyREST},
	{"ctl", studyCtl},
	{"bootstrap", studyBootstrap},
	{"overhead", studyOverhead},
	{"quorum", studyQuorum},
	{"idle", studyIdle},
	{"slots", studySlots},
	{"routes", studyRoutes},
	{"pgbouncer", studyPgBouncer},
	{"proxy-throughput", proxyThroughput},
}

func parseFlags() (plan, error) {
	var p plan
	var systemNames, scenarioNames, conditionNames []string
	for _, s := range allSystems() {
		systemNames = append(systemNames, s.name)
	}
	for _, s := range allScenarios() {
		scenarioNames = append(scenarioNames, s.name)
	}
	for _, c := range allConditions() {
		conditionNames = append(conditionNames, c.name)
	}
	for _, s := range studies {
		scenarioNames = append(scenarioNames, s.name)
	}
	systems := flag.String("systems", strings.Join(systemNames, ","), "systems to measure; $PATRONI is Patroni's command")
	scenarios := flag.String("scenarios", strings.Join(scenarioNames, ","), "scenarios to run")
	conditions := flag.String("conditions", strings.Join(conditionNames, ","), "rows of the scenario conditions")
	flag.IntVar(&p.runs, "runs", 5, "runs of each scenario")
	flag.IntVar(&p.faultRuns, "fault-runs", 20, "runs of each fault with pgbaton")
	flag.IntVar(&p.labs, "labs", 1, "pgbaton clusters to run at once, in the faults whose gap is mostly a time-out")
	flag.IntVar(&p.patroniLabs, "patroni-labs", 6, "Patroni clusters to run at once, in the same faults")
	flag.IntVar(&p.largeMegabytes, "large-mb", 2048, "size of the database in the scenario large and the condition heavy")
	flag.DurationVar(&p.bound, "bound", time.Minute, "how long to wait for a failover before mending the fault")
	flag.Parse()
	if flag.NArg() > 0 || min(p.runs, p.faultRuns, p.labs, p.patroniLabs, p.largeMegabytes) < 1 || p.bound <= 0 {
		return p, errors.New("give only flags, with numbers above zero; -h lists them")
	}
	wantedSystems, systemsErr := choose("system", *systems, systemNames)
	wanted, scenariosErr := choose("scenario", *scenarios, scenarioNames)
	p.systems = slices.DeleteFunc(allSystems(), func(s system) bool { return !wantedSystems[s.name] })
	p.scenarios = slices.DeleteFunc(allScenarios(), func(s scenario) bool { return !wanted[s.name] })
	p.studies = slices.DeleteFunc(slices.Clone(studies), func(s study) bool { return !wanted[s.name] || !wantedSystems["pgbaton"] })
	wantedConditions, conditionsErr := choose("condition", *conditions, conditionNames)
	p.conditions = slices.DeleteFunc(allConditions(), func(c condition) bool { return !wantedConditions[c.name] })
	return p, errors.Join(systemsErr, scenariosErr, conditionsErr)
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
	if err := lab.UseReleaseBuild(ctx); err != nil {
		return err
	}
	if err := printSetting(p); err != nil {
		return err
	}
	errs := []error{noteStolenTime(func() error { return studyFaults(ctx, p) })}
	for _, study := range p.studies {
		if ctx.Err() == nil {
			errs = append(errs, noteStolenTime(func() error { return study.run(ctx, p) }))
		}
	}
	return errors.Join(append(errs, ctx.Err())...)
}
