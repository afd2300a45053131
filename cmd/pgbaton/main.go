// Command pgbaton is the agent that runs beside each PostgreSQL server.
package main

import (
	"os"

	"github.com/spf13/cobra"

	_ "github.com/pgbaton/pgbaton/internal/guard/entry" // `pgbaton guard` never gets as far as main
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
	root.AddCommand(demoCommand(), proxyCommand())
	if root.Execute() != nil {
		os.Exit(1)
	}
}
