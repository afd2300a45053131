package main

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/proxy"
)

func proxyCommand() *cobra.Command {
	options := proxy.Options{MaxLag: proxy.DefaultLagLimit}
	var caFile string
	command := &cobra.Command{
		Use:   "proxy [CONFIG]",
		Short: "Serve one port that leads to the primary, and one that leads to the standbys",
		Long: "Serve one port that leads to the primary, and one that leads to the standbys.\n\n" +
			"CONFIG, or the PATRONI_ variables, name the cluster and its etcd. With --member neither is needed.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			var path string
			if len(args) > 0 {
				path = args[0]
			}
			return proxy.Main(ctx, path, caFile, options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.PrimaryListen, "primary-listen", ":5000", "`address` that leads to the primary")
	flags.StringVar(&options.ReplicaListen, "replica-listen", ":5001", "`address` that leads to the standbys, or with none to the primary")
	flags.StringVar(&options.HTTPListen, "http-listen", ":7000", "`address` of the health checks and metrics")
	flags.StringArrayVar(&options.Members, "member", nil, "`URL` of a member's REST API, in place of etcd; may be repeated")
	flags.StringVar(&caFile, "cacert", "", "`file` of the authorities that vouch for the members' REST certificates")
	flags.Var(&options.MaxLag, "max-lag", "how far a standby may trail and still get connections: a size, or a time such as 5s")
	flags.IntVar(&options.MaxConnections, "max-connections", 0, "limit for both ports together (default 10000, or as many as open files allow)")
	flags.DurationVar(&options.Hold, "hold", proxy.DefaultHold, "how long a new connection waits for a server")
	flags.DurationVar(&options.Drain, "drain", proxy.DefaultDrain, "how long open sessions may delay the exit")
	flags.BoolVar(&options.NoAffinity, "no-affinity", false, "spread one client's TLS sessions too; encrypted cancel requests may then miss")
	flags.BoolVar(&options.AllowTrust, "allow-trust", false, "let clients in where pg_hba.conf asks the proxy's address for no password")
	return command
}
