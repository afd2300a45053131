// Package cli is pgbatonctl. It reads etcd, and changes things by asking a
// member. It writes to etcd only to remove a cluster or a member, or when no member answers.
package cli

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A Terminal is where commands read answers and write.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

type app struct {
	Terminal
	answers *bufio.Reader

	configFile, dcsURL string
	insecure           bool
	// force skips every question that has a safe answer.
	force bool
	local *config.Local
	// wellFormed is set once the flags and arguments have been checked.
	wellFormed bool
}

// Run runs a command line and returns its exit code: 1 for a failure, 2 for bad usage.
func Run(ctx context.Context, args []string, terminal Terminal) int {
	a := &app{Terminal: terminal, answers: bufio.NewReader(terminal.In)}
	root := a.rootCommand()
	root.AddCommand(a.chartCommand())
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	a.complain(err)
	if a.local != nil && a.local.Ctl.Unreadable != nil {
		root.PrintErrf("If a member refused the request, this may be why: %v\n", a.local.Ctl.Unreadable)
	}
	if a.wellFormed {
		return 1
	}
	root.PrintErrf("Try '%s --help'.\n", command.CommandPath())
	return 2
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "pgbatonctl",
		Short:         "Show and steer pgbaton clusters",
		SilenceErrors: true,
		SilenceUsage:  true,
		// So -c and -d can mean one thing before "query", and another after it.
		TraverseChildren: true,
		Args:             cobra.NoArgs,
		RunE:             func(command *cobra.Command, _ []string) error { return command.Help() },
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("group") {
				return errors.New("--group is for Citus, which pgbaton does not support; leave it out")
			}
			err := command.ValidateFlagGroups()
			a.wellFormed = err == nil
			return err
		},
	}
	a.addSourceFlags(root.PersistentFlags().StringVarP, "c", "d")
	flags := root.PersistentFlags()
	flags.StringVar(&a.dcsURL, "dcs", "", "same as --dcs-url")
	flags.BoolVarP(&a.insecure, "insecure", "k", false, "do not verify members' TLS certificates")
	flags.Int("group", 0, "")
	flags.Lookup("group").Hidden = true
	root.AddCommand(
		a.listCommand(), a.topologyCommand(), a.historyCommand(), a.explainCommand(), a.slotsCommand(), a.dsnCommand(), a.queryCommand(),
		a.switchoverCommand(), a.failoverCommand(), a.restartCommand(), a.reloadCommand(), a.reinitCommand(), a.flushCommand(),
		a.pauseCommand(), a.resumeCommand(), a.showConfigCommand(), a.editConfigCommand(),
		a.demoteClusterCommand(), a.promoteClusterCommand(), a.removeCommand(), a.versionCommand(),
	)
	for _, command := range root.Commands() {
		a.addCompletions(command)
	}
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	return root
}
