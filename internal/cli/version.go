package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version [CLUSTER [MEMBER...]]",
		Short: "Show the version of pgbatonctl, and of a cluster's members",
		RunE: func(command *cobra.Command, args []string) error {
			a.say("pgbatonctl version %s", version.String())
			if len(args) == 0 {
				return nil
			}
			return a.onCluster(memberVersions)(command, args)
		},
	}
}

func memberVersions(ctx context.Context, s *session, named []string) error {
	members, err := s.choose("any", named)
	if err != nil {
		return err
	}
	s.print("\n")
	// All are asked at once, so that silent members cost one time-out between them.
	statuses, failures := make([]*api.Status, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() { statuses[i], failures[i] = s.status(ctx, member.Name) })
	}
	asking.Wait()
	for i, member := range members {
		if failures[i] != nil {
			failures[i] = fmt.Errorf("%s: %w", member.Name, failures[i])
		} else {
			s.say("%s: %s", member.Name, describeVersions(statuses[i]))
		}
	}
	return errors.Join(failures...)
}

func describeVersions(status *api.Status) string {
	versions := "Patroni " + status.Patroni.Version
	if status.Agent != nil {
		versions = "pgbaton " + status.Agent.Version
	}
	if v := status.ServerVersion; v != 0 {
		versions += fmt.Sprintf(" PostgreSQL %d.%d", v/10000, v%10000)
	}
	return versions
}
