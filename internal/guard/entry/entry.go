// Package entry turns a program that imports it into the guard, if the agent
// started it as one.
//
// It does so while it is initialised. That comes before most of the agent's
// libraries, whose tables would double the guard's memory; nothing else depends on the order.
package entry

import (
	"fmt"
	"os"

	"github.com/pgbaton/pgbaton/internal/guard"
)

func init() {
	if len(os.Args) < 2 || os.Args[1] != guard.Command {
		return
	}
	if err := guard.Main(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
