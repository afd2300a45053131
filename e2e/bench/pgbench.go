package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// megabytesPerScale is the size of pgbench's tables at scale 1.
const megabytesPerScale = 15

// fill makes pgbench's tables, of at least the given size.
func fill(ctx context.Context, l *lab.Lab, primary *lab.Host, megabytes int) error {
	scale := (megabytes + megabytesPerScale - 1) / megabytesPerScale
	_, err := l.Clients.Run(ctx, "pgbench", "--initialize", "--quiet", fmt.Sprint("--scale=", scale), "--host="+primary.IP)
	return err
}

var pgbenchResult = regexp.MustCompile(`(?s)actually processed: ([1-9]\d*).*tps = ([\d.]+)`)

// pgbench runs for a second, and returns how many transactions it made and their rate.
func pgbench(ctx context.Context, l *lab.Lab, args ...string) (count int, rate float64, err error) {
	output, err := l.Clients.Run(ctx, append([]string{"pgbench", "--no-vacuum", "--time=1"}, args...)...)
	if err != nil {
		return 0, 0, err
	}
	result := pgbenchResult.FindStringSubmatch(output)
	if result == nil {
		return 0, 0, fmt.Errorf("pgbench gave no result:\n%s", output)
	}
	count, _ = strconv.Atoi(result[1]) // the pattern admits only numbers
	rate, _ = strconv.ParseFloat(result[2], 64)
	return count, rate, nil
}

// trustAll keeps the cost of passwords out of a rate.
func trustAll() lab.Settings {
	return lab.Settings{"postgresql.pg_hba": []string{"local all all trust", "host all all all trust", "host replication all all trust"}}
}
