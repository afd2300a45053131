package cli

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const mebibyte = 1 << 20

var roleTitles = map[api.Role]string{
	api.RoleLeader: "Leader", api.RoleStandbyLeader: "Standby Leader", api.RoleSyncStandby: "Sync Standby",
	api.RoleQuorumStandby: "Quorum Standby", api.RoleReplica: "Replica",
}

type listingStyle struct{ extended, tree bool }

// newListing makes the member table.
func newListing(scope string, view *cluster.View, style listingStyle) table {
	members := api.DescribeCluster(scope, view).Members
	identifier := "uninitialized"
	if view.Version.Initialize != 0 {
		identifier = "initializing"
	}
	t := table{
		title:   fmt.Sprintf(" Cluster: %s (%s) ", scope, cmp.Or(view.SystemID, identifier)),
		footers: footers(view, members),
		sparse:  true,
		columns: []column{
			{name: "Cluster", hidden: true}, {name: "Member"}, {name: "Host"}, {name: "Role"}, {name: "State"}, {name: "TL", alignRight: true},
			{name: "Receive LSN", alignRight: true}, {name: "Receive Lag", heading: "Lag", alignRight: true},
			{name: "Replay LSN", alignRight: true}, {name: "Replay Lag", heading: "Lag", alignRight: true},
			{name: "Pending restart"}, {name: "Pending restart reason"}, {name: "Scheduled restart"}, {name: "Tags"},
		},
	}
	var prefixes map[string]string
	if style.tree {
		members, prefixes = arrangeAsTree(members, view.Leader)
	}
	showPorts := portsMatter(members)
	for _, m := range members {
		key, _ := view.Member(m.Name)
		host, schedule, tags := m.Host, "", cellIf(len(m.Tags) > 0, m.Tags)
		if showPorts && host != "" {
			host = net.JoinHostPort(host, strconv.Itoa(m.Port))
		}
		if key.ScheduledRestart != nil {
			schedule = key.ScheduledRestart.Schedule
			if below := key.ScheduledRestart.Version; below != "" {
				schedule += " if version < " + below
			}
		}
		if style.tree {
			tags = cellOnOneLine(tags)
		}
		t.rows = append(t.rows, []any{
			scope, prefixes[m.Name] + m.Name, host, roleTitles[m.Role], m.State, cellIf(m.Timeline != 0, uint32(m.Timeline)),
			m.ReceiveLSN, lagCell(m.ReceiveLag), m.ReplayLSN, lagCell(m.ReplayLag),
			cellIf(key.PendingRestart, "*"), describeChanges(key.PendingChanges), schedule, tags,
		})
	}
	if !style.extended {
		t.dropEmptyColumns(slices.Index(t.columns, column{name: "Pending restart"}))
	}
	return t
}

func (t *table) dropEmptyColumns(from int) {
	for i := len(t.columns) - 1; i >= from; i-- {
		if slices.ContainsFunc(t.rows, func(row []any) bool { return row[i] != "" }) {
			continue
		}
		t.columns = slices.Delete(t.columns, i, i+1)
		for r := range t.rows {
			t.rows[r] = slices.Delete(t.rows[r], i, i+1)
		}
	}
}

func footers(view *cluster.View, members []api.Member) []string {
	var lines []string
	if view.Settings.Paused {
		lines = append(lines, "Maintenance mode: on")
	}
	if handover := view.Handover; !handover.At.IsZero() {
		lines = append(lines, "Switchover scheduled at: "+handover.At.Format(api.ScheduleFormat))
		for _, line := range [][2]string{{"from", handover.Leader}, {"to", handover.Candidate}} {
			if line[1] != "" {
				lines = append(lines, fmt.Sprintf("%23s: %s", line[0], line[1]))
			}
		}
	}
	for _, m := range members {
		if m.Doing != "" || m.Progress != nil {
			lines = append(lines, m.Name+": "+strings.TrimSpace(m.Doing+describeProgress(m.Progress)))
		}
	}
	return lines
}

// arrangeAsTree puts each member after the one that it replicates from, and
// gives the prefix of each name. A member whose source is absent, or that is in
// a circle, hangs from the leader, which is where it streams from.
func arrangeAsTree(members []api.Member, leader string) (ordered []api.Member, prefixes map[string]string) {
	source := func(m api.Member) string { return cluster.ReadTags(m.Tags).ReplicateFrom }
	prefixes = map[string]string{}
	var place func(prefix string, wanted func(api.Member) bool)
	place = func(prefix string, wanted func(api.Member) bool) {
		for _, m := range members {
			if _, placed := prefixes[m.Name]; !placed && wanted(m) {
				ordered, prefixes[m.Name] = append(ordered, m), prefix
				if m.Name != leader {
					place("  "+prefix, func(child api.Member) bool { return source(child) == m.Name })
				}
			}
		}
	}
	place("", func(m api.Member) bool { return m.Name == leader })
	place("+ ", func(m api.Member) bool {
		return !slices.ContainsFunc(members, func(other api.Member) bool { return other.Name == source(m) && other.Name != leader })
	})
	place("+ ", func(api.Member) bool { return true })
	return ordered, prefixes
}

func describeChanges(changes map[string]cluster.Change) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		lines = append(lines, fmt.Sprintf("%s: %s->%s", name, changes[name].Old, changes[name].New))
	}
	return strings.Join(lines, "\n")
}

func portsMatter(members []api.Member) bool {
	seen := map[string]bool{}
	for _, m := range members {
		if m.Host != "" && (m.Port != 5432 || seen[m.Host]) {
			return true
		}
		seen[m.Host] = true
	}
	return false
}

func lagCell(lag *api.ByteLag) any {
	switch {
	case lag == nil:
		return ""
	case !lag.Known:
		return api.Unknown
	default:
		return uint64(math.Round(float64(lag.Bytes) / mebibyte))
	}
}
