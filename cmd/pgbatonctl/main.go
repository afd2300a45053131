// Command pgbatonctl shows and steers pgbaton clusters.
package main

import (
	"context"
	"os"

	"github.com/pgbaton/pgbaton/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], cli.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
