package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A serverChoice picks one member's PostgreSQL: by default the leader's.
type serverChoice struct {
	role   role
	member string
}

func (c *serverChoice) addFlags(command *cobra.Command) {
	addRoleFlag(command, &c.role)
	command.Flags().StringVarP(&c.member, "member", "m", "", "use this member")
	command.MarkFlagsMutuallyExclusive("role", "member")
}

// find prefers a member that runs, and of those the leader.
func (c serverChoice) find(s *session) (*url.URL, error) {
	var named []string
	if c.member != "" {
		c.role, named = "any", []string{c.member}
	}
	members, err := s.choose(cmp.Or(c.role, "leader"), named)
	if err != nil {
		return nil, err
	}
	members = leaderFirst(s.View, members)
	member := members[max(0, slices.IndexFunc(members, func(m *cluster.Member) bool { return m.State == cluster.StateRunning }))]
	address, err := url.Parse(member.ConnURL)
	if err != nil || address.Host == "" {
		return nil, fmt.Errorf("%s has published no usable address; check its postgresql.connect_address", member.Name)
	}
	return address, nil
}

func (a *app) dsnCommand() *cobra.Command {
	var server serverChoice
	command := &cobra.Command{
		Use:   "dsn [CLUSTER]",
		Short: "Print the host and port of a member; by default the leader",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(_ context.Context, s *session, _ []string) error {
			address, err := server.find(s)
			if err == nil {
				s.say("host=%s port=%s", address.Hostname(), cmp.Or(address.Port(), "5432"))
			}
			return err
		}),
	}
	server.addFlags(command)
	return command
}
