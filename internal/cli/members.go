package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A role is the value of --role. The empty one is any.
type role string

func addRoleFlag(command *cobra.Command, value *role) {
	addChoiceFlag(command, value, "role", "r", "leader", "primary", "standby-leader", "replica", "standby", "any")
}

func (r role) fits(view *cluster.View, member *cluster.Member) bool {
	leads := member.Name == view.Leader
	switch r {
	case "leader":
		return leads
	case "primary":
		return leads && member.Role != cluster.RoleStandbyLeader
	case "standby-leader":
		return leads && member.Role == cluster.RoleStandbyLeader
	case "replica", "standby":
		return !leads
	}
	return true
}

func membersWhere(view *cluster.View, wanted func(*cluster.Member) bool) []*cluster.Member {
	var members []*cluster.Member
	for i := range view.Members {
		if wanted(&view.Members[i]) {
			members = append(members, &view.Members[i])
		}
	}
	return members
}

func allMembers(view *cluster.View) []*cluster.Member {
	return membersWhere(view, func(*cluster.Member) bool { return true })
}

func standbys(view *cluster.View) []*cluster.Member {
	return membersWhere(view, func(m *cluster.Member) bool { return m.Name != view.Leader })
}

func pgbatonMembers(view *cluster.View) []*cluster.Member {
	return membersWhere(view, func(m *cluster.Member) bool { return m.Agent != nil })
}

func leaderFirst(view *cluster.View, members []*cluster.Member) []*cluster.Member {
	at := slices.IndexFunc(members, func(m *cluster.Member) bool { return m.Name == view.Leader })
	if at < 0 {
		return members
	}
	return slices.Concat(members[at:at+1], members[:at], members[at+1:])
}

// choose returns the members that have a role and, if any are given, one of the names. It never returns none.
func (s *session) choose(r role, names []string) ([]*cluster.Member, error) {
	for _, name := range names {
		if _, err := s.member(name); err != nil {
			return nil, err
		}
	}
	members := membersWhere(s.View, func(m *cluster.Member) bool {
		return r.fits(s.View, m) && (len(names) == 0 || slices.Contains(names, m.Name))
	})
	switch {
	case len(s.View.Members) == 0:
		return nil, fmt.Errorf("cluster %q has no live members; check its name", s.scope)
	case len(members) == 0 && len(names) > 0:
		return nil, fmt.Errorf("no %s among %s", r, strings.Join(names, ", "))
	case len(members) == 0:
		return nil, fmt.Errorf("cluster %q has no %s; see `pgbatonctl list`", s.scope, r)
	}
	return members, nil
}

func names(members []*cluster.Member) []string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Name
	}
	return names
}

func joinNames(members []*cluster.Member) string { return strings.Join(names(members), ", ") }

func isPrimary(r cluster.Role) bool { return r == cluster.RolePrimary || r == cluster.RoleMaster }
