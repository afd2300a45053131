package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

// demoCommand hands over to pgbaton-demo, which has an etcd server in it.
func demoCommand() *cobra.Command {
	var drill bool
	var binDir string
	command := &cobra.Command{
		Use:   "demo",
		Short: "Run a three-node cluster and its etcd on loopback",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			demo := filepath.Join(filepath.Dir(self), "pgbaton-demo")
			err = syscall.Exec(demo, []string{demo, "-agent=" + self, "-pg-bin=" + binDir, fmt.Sprint("-drill=", drill)}, os.Environ())
			return fmt.Errorf("cannot run %s: %w; it comes with pgbaton, so copy it there from the package, the tarball or `make build`", demo, err)
		},
	}
	command.Flags().BoolVar(&drill, "drill", false, "write, kill the primary, report the gap and any lost commit, and exit")
	command.Flags().StringVar(&binDir, "pg-bin", "", "directory of PostgreSQL's programs (default: $PG_BIN, else the newest found)")
	return command
}
