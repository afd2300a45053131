package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version [CLUSTER [MEMBER...]]",
		Short: "Show the version of pgbatonctl, and of a cluster's members",
		RunE: func(command *cobra.Command, args []string) error {
			a.printf("pgbatonctl version %s\n", version.String())
			if len(args) == 0 {
				return nil
			}
			return a.memberVersions(command.Context(), args[0], args[1:])
		},
	}
}

func (a *app) memberVersions(ctx context.Context, scope string, names []string) error {
	if err := a.loadConfig(); err != nil {
		return err
	}
	snapshot, err := a.read(ctx, scope)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		for _, member := range snapshot.View.Members {
			names = append(names, member.Name)
		}
	}
	a.printf("\n")
	var failures []error
	for _, name := range names {
		if versions, err := a.memberVersion(ctx, snapshot.View, name); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		} else {
			a.printf("%s\n", printable(name+": "+versions))
		}
	}
	return errors.Join(failures...)
}

func (a *app) memberVersion(ctx context.Context, view *cluster.View, name string) (string, error) {
	member, found := view.Member(name)
	if !found {
		return "", errors.New("no live member has this name")
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	status, err := a.client(member.APIURL, "").Status(ctx)
	if err != nil {
		return "", err
	}
	versions := "Patroni " + status.Patroni.Version
	if status.Agent != nil {
		versions = "pgbaton " + status.Agent.Version
	}
	if v := status.ServerVersion; v != 0 {
		versions += fmt.Sprintf(" PostgreSQL %d.%d", v/10000, v%10000)
	}
	return versions, nil
}
