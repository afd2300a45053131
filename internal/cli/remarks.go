package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// remarks gather the names of which the same is said, in the order in which it was first said.
type remarks []remark

type remark struct {
	kind, text string
	about      []string
}

func (r *remarks) add(name, kind, text string) {
	if text == "" {
		return
	}
	at := slices.IndexFunc(*r, func(said remark) bool { return said.kind == kind && said.text == text })
	if at < 0 {
		at, *r = len(*r), append(*r, remark{kind: kind, text: text})
	}
	(*r)[at].about = append((*r)[at].about, name)
}

func (r remarks) lines() (lines []string) {
	for _, said := range r {
		lines = append(lines, fmt.Sprintf("%s (%s): %s", fewOf(said.about), said.kind, said.text))
	}
	return lines
}

// slotRemarks puts problems first, since explain may leave out the rest.
func slotRemarks(slots []api.Slot, member string) remarks {
	var problems, warnings remarks
	for _, slot := range slots {
		on, _ := slot.On(member)
		problems.add(slot.Name, string(on.State), on.Problem)
		warnings.add(slot.Name, "warning", on.Warning)
	}
	return append(problems, warnings...)
}

func subscriptionRemarks(subscriptions []cluster.SubscriptionStatus) (r remarks) {
	for _, s := range subscriptions {
		r.add(s.Database+"."+s.Name, safety(s), s.Problem)
	}
	return r
}

// fewItems is how many of a long list are spelt out.
const fewItems = 4

func fewOf(names []string) string {
	if len(names) <= fewItems {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:fewItems-1], ", "), len(names)-fewItems+1)
}
