// Command pgbaton is the agent that runs beside each PostgreSQL server.
package main

import (
	"os"

	"github.com/spf13/cobra"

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
