// Command pgbaton-demo does the work of `pgbaton demo`. It is a program of its
// own so that no agent holds an etcd server in its memory.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/pgbaton/pgbaton/internal/demo"
)

func main() {
	options := demo.Options{Out: os.Stdout}
	flag.StringVar(&options.Agent, "agent", "", "the program pgbaton")
	flag.StringVar(&options.BinDir, "pg-bin", "", "directory of PostgreSQL's programs")
	flag.BoolVar(&options.Drill, "drill", false, "run the drill, and exit")
	if flag.Parse(); options.Agent == "" {
		fmt.Fprintln(os.Stderr, "Error: this program is started by pgbaton: run `pgbaton demo`")
		os.Exit(2)
	}
	if err := demo.Run(context.Background(), options); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
