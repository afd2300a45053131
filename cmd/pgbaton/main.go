// Command pgbaton is the agent that runs beside each PostgreSQL server.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/demo"
	"github.com/pgbaton/pgbaton/internal/guard"
	"github.com/pgbaton/pgbaton/internal/version"
)

func main() {
	var task task
	root := &cobra.Command{
		Use:   "pgbaton [CONFIG]",
		Short: "Run PostgreSQL as one member of a cluster that fails over by itself",
		Long: "Run PostgreSQL as one member of a cluster that fails over by itself.\n\n" +
			"CONFIG is a YAML file in Patroni's format, or a directory of them.",
		Args:              cobra.MaximumNArgs(1),
		Version:           version.Build(),
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		RunE:              task.run,
	}
	task.addFlags(root)
	root.AddCommand(demoCommand(), proxyCommand(), &cobra.Command{
		Use:                guard.Command,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return guard.Main(args) },
	})
	if root.Execute() != nil {
		os.Exit(1)
	}
}

func demoCommand() *cobra.Command {
	options := demo.Options{Out: os.Stdout}
	command := &cobra.Command{
		Use:   "demo",
		Short: "Run a three-node cluster and its etcd on loopback",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return demo.Run(ctx, options)
		},
	}
	command.Flags().BoolVar(&options.Drill, "drill", false, "write, kill the primary, report the gap and any lost commit, and exit")
	command.Flags().StringVar(&options.BinDir, "pg-bin", "", "directory of PostgreSQL's programs (default: $PG_BIN, else the newest found)")
	return command
}
