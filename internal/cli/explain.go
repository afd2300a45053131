package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
)

func (a *app) explainCommand() *cobra.Command {
	return a.reportCommand("explain", "Say whether a failover would work now, and what each member is doing", (*session).explain)
}

func (s *session) explain(f format) error {
	e := api.Explain(s.View)
	switch {
	case len(e.Members) == 0:
		return s.noMembers()
	case f == "pretty":
		s.explainInWords(e)
		return nil
	case f == "tsv":
		return s.show(explanationTable(s.scope, e), f)
	}
	return s.showDocument(e, f)
}

func (s *session) noMembers() error {
	return fmt.Errorf("cluster %q has no members in etcd; check its name, or start one", s.scope)
}

func (s *session) explainInWords(e api.Explanation) {
	remedy := func(command string) {
		if command != "" {
			s.say("    remedy: %s", command)
		}
	}
	s.say("Failover: %s", describeOutlook(e.Failover))
	remedy(e.Failover.Remedy)
	if slots := e.Failover.SlotsAtRisk; len(slots) > 0 {
		s.say("    but a failover could lose logical slots: %s", fewOf(slots))
	}
	if subscriptions := e.Failover.UnsafeSubscriptions; len(subscriptions) > 0 {
		s.say("    but a failover could lose rows of subscriptions: %s", fewOf(subscriptions))
	}
	s.print("\n")
	for _, m := range e.Members {
		s.say("%s (%s, %s): %s%s", m.Name, roleTitles[m.Role], m.State, m.Doing, describeProgress(m.Progress))
		remedy(m.Remedy)
	}
	s.summariseLogical(e.Logical)
}

func describeOutlook(o api.FailoverOutlook) string {
	successors := strings.Join(o.Successors, " or ")
	switch {
	case !o.Possible:
		return "not possible now: " + o.Reason
	case o.Lossless:
		return successors + " would take over, and lose no commit"
	case o.BytesAtRisk != nil:
		return fmt.Sprintf("%s would take over, but could lose commits (%d bytes behind now): %s", successors, *o.BytesAtRisk, o.Reason)
	}
	return successors + " would take over, but could lose commits: " + o.Reason
}

// explanationTable repeats the outlook on each row, as the member table does the cluster's name.
func explanationTable(scope string, e api.Explanation) table {
	t := table{columns: columnsNamed("Cluster,Member,Role,State,Doing,Remedy,Successors,Lossless,Failover reason,Failover remedy,Slots at risk,Unsafe subscriptions")}
	for _, m := range e.Members {
		t.rows = append(t.rows, []any{
			scope, m.Name, roleTitles[m.Role], m.State, m.Doing, m.Remedy,
			strings.Join(e.Failover.Successors, ","), e.Failover.Lossless, e.Failover.Reason, e.Failover.Remedy,
			strings.Join(e.Failover.SlotsAtRisk, ","), strings.Join(e.Failover.UnsafeSubscriptions, ","),
		})
	}
	return t
}
