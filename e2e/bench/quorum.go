package main

import (
	"context"
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// studyQuorum measures what the wait for a standby costs. Commits with synchronous_commit = local
// are asynchronous ones, and can take turns with the others on one cluster.
func studyQuorum(ctx context.Context, p plan) error {
	header("pgbench, transactions a second", "Quorum commit", "Asynchronous", "Ratio", "Added to a transaction")
	for _, delay := range []time.Duration{0, roundTrip} {
		err := withTables(ctx, lab.Options{RoundTrip: delay}, func(l *lab.Lab, primary *lab.Host) error {
			for _, clients := range []int{1, 16} {
				rates := map[string][]float64{}
				for range p.runs {
					for _, commit := range []string{"on", "local"} {
						_, rate, err := pgbench(ctx, l, fmt.Sprint("--client=", clients), "--host="+primary.IP, "options=--synchronous_commit="+commit)
						if err != nil {
							return err
						}
						rates[commit] = append(rates[commit], rate)
					}
				}
				quorum, asynchronous := median(rates["on"]), median(rates["local"])
				ratio, margin := pairedRatio(rates["on"], rates["local"])
				row(fmt.Sprintf("%d clients, %d ms added between hosts", clients, delay.Milliseconds()),
					fmt.Sprintf("%.0f", quorum), fmt.Sprintf("%.0f", asynchronous), fmt.Sprintf("%.2f ± %.2f", ratio, margin),
					fmt.Sprintf("%.1f ms", 1000*float64(clients)*(1/quorum-1/asynchronous)))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
