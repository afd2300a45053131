package cli

import (
	"context"
	"fmt"
	"net"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/etcdjoin"
)

// chartCommand has the steps that the Helm chart's pods run. They are no interface for people.
func (a *app) chartCommand() *cobra.Command {
	command := &cobra.Command{Use: "chart", Short: "Steps of the Helm chart", Hidden: true}
	command.AddCommand(a.prepareEtcdCommand(), a.vacateCommand(), a.applyReleaseCommand())
	return command
}

// untilTerminated lets a step tidy up when its pod is deleted.
func untilTerminated(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
}

func (a *app) prepareEtcdCommand() *cobra.Command {
	at := func(host string) etcdjoin.Member {
		name, _, _ := strings.Cut(host, ".")
		return etcdjoin.Member{Name: name, Client: net.JoinHostPort(host, "2379"), Peer: net.JoinHostPort(host, "2380")}
	}
	o := etcdjoin.Options{Listen: at("0.0.0.0"), MetricsURL: "http://0.0.0.0:2381", Say: func(text string) { a.say("%s", text) }}
	command := &cobra.Command{
		Use:   "prepare-etcd POD HOST...",
		Short: "Found or join the etcd of these hosts, and write the pod's configuration",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			for _, host := range args[1:] {
				o.Members = append(o.Members, at(host))
			}
			if o.Self = slices.IndexFunc(o.Members, func(m etcdjoin.Member) bool { return m.Name == args[0] }); o.Self < 0 {
				return fmt.Errorf("%s is not one of etcd's members; scale its StatefulSet back to %d", args[0], len(o.Members))
			}
			ctx, stop := untilTerminated(command.Context())
			defer stop()
			return etcdjoin.Prepare(ctx, o)
		},
	}
	command.Flags().StringVar(&o.Volume, "volume", "", "the `directory` of the data and of etcd.json")
	command.Flags().StringVar(&o.TLSDir, "tls", "", "the `directory` of ca.crt, tls.crt and tls.key")
	return command
}
