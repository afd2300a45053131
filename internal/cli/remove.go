package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

const startingOver = `Nodes remember their cluster, so deleting its keys from etcd does not make them create a new one,
and a running primary puts the keys back. To start over, stop the agents, then delete the keys, the data
directories and the state directories.
`

func (a *app) removeCommand() *cobra.Command {
	var f *format
	command := &cobra.Command{
		Use:   "remove CLUSTER",
		Short: "Delete a cluster's keys from etcd",
		Long:  "Delete a cluster's keys from etcd.\n\n" + startingOver,
		Args:  cobra.ExactArgs(1),
		RunE:  a.onCluster(func(ctx context.Context, s *session, _ []string) error { return s.remove(ctx, *f) }),
	}
	f = addFormatFlag(command, "f", "pretty")
	return command
}

func (s *session) remove(ctx context.Context, f format) error {
	const awareness = "Yes I am aware"
	if err := s.show(newListing(s.scope, s.View, listingStyle{}), f); err != nil {
		return err
	}
	s.print(startingOver)
	demands := [][2]string{
		{"Please confirm the cluster name to remove", s.scope},
		{fmt.Sprintf("You are about to remove all information in DCS for %s, please type: %q", s.scope, awareness), awareness},
	}
	// An armed leader key outlives its member, and then no name is in the table to be typed.
	if leader, err := s.leader(); err == nil {
		demands = append(demands, [2]string{"This cluster currently is healthy. Please specify the leader name to continue", leader.Name})
	}
	for _, d := range demands {
		if err := s.demand(d[0], d[1]); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := s.store.RemoveCluster(ctx); err != nil {
		return fmt.Errorf("cannot delete %s from etcd: %w", s.store.Prefix(), err)
	}
	s.say("Removed %s from etcd. The nodes' data and state directories are untouched.", s.store.Prefix())
	return nil
}
