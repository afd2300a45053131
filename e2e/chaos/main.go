// Command chaos breaks real clusters at random, under clients that write and
// read, and fails if a promise is broken or a cluster does not heal by itself.
// With -soak it saturates the machine instead, and breaks nothing. It needs root.
//
// A seed fixes the faults and their timing, but not how the processes interleave.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgbaton/pgbaton/e2e/lab"
)

// options are what the flags ask for.
type options struct {
	seed           uint64
	sizes          []int
	kinds          []kind
	faults, labs   int
	duration, soak time.Duration
	// heal is how long a cluster may take to be whole once its faults are undone.
	heal time.Duration
	mode string
}

func parseFlags() (o options, err error) {
	var names []string
	for _, k := range allKinds {
		names = append(names, k.name)
	}
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "seed of the faults; a new one each run unless given")
	flag.IntVar(&o.faults, "faults", 500, "faults in all, shared among the clusters")
	flag.DurationVar(&o.duration, "duration", 0, "start no fault on a cluster after this long, even if some are left; 0 is no limit")
	flag.IntVar(&o.labs, "labs", 3, "clusters to run at once")
	flag.StringVar(&o.mode, "synchronous-mode", "quorum", "quorum, on or off; off is expected to fail")
	flag.DurationVar(&o.heal, "heal", 2*time.Minute, "how long a cluster may take to be whole once its faults are undone")
	flag.DurationVar(&o.soak, "soak", 0, "instead of faults, saturate CPU and disk for this long")
	sizes := flag.String("sizes", "2,3,5", "nodes in each cluster")
	kinds := flag.String("kinds", strings.Join(names, ","), "kinds of fault")
	flag.Parse()
	switch {
	case flag.NArg() > 0 || o.faults < 1 || o.labs < 1 || o.heal <= 0 || o.duration < 0 || o.soak < 0:
		return o, errors.New("give only flags, with numbers above zero; -h lists them")
	case o.soak > 0 && o.soak < shortestSoak:
		return o, fmt.Errorf("a soak needs at least %s to show a trend", shortestSoak)
	case !slices.Contains([]string{"quorum", "on", "off"}, o.mode):
		return o, fmt.Errorf("there is no synchronous mode %q: choose quorum, on or off", o.mode)
	}
	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 2 {
			return o, fmt.Errorf("%q is no cluster size: give numbers from 2 up, such as 2,3,5", text)
		}
		o.sizes = append(o.sizes, size)
	}
	for name := range strings.SplitSeq(*kinds, ",") {
		at := slices.Index(names, name)
		if at < 0 {
			return o, fmt.Errorf("there is no fault %q: choose from %s", name, strings.Join(names, ", "))
		}
		o.kinds = append(o.kinds, allKinds[at])
	}
	return o, nil
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	o, err := parseFlags()
	if err != nil {
		return err
	}
	// A failure may not come again, so its logs are always kept.
	if err := os.Setenv("PGBATON_KEEP", "1"); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	log.Printf("seed %d", o.seed)

	// One cluster's failure does not stop the others, which may find more.
	var group errgroup.Group
	group.SetLimit(o.labs)
	for i, size := range o.sizes {
		group.Go(func() error {
			err := withCluster(ctx, o, size, func(c *cluster) error {
				if o.soak > 0 {
					return c.soak(ctx, o.soak)
				}
				share := (o.faults + len(o.sizes) - 1 - i) / len(o.sizes)
				return c.torment(ctx, rand.New(rand.NewPCG(o.seed, uint64(size))), share)
			})
			if err != nil {
				log.Printf("%d nodes: FAILED: %v", size, err)
			}
			return err
		})
	}
	if err := group.Wait(); errors.Is(err, lab.ErrNeedsRoot) {
		return err
	} else if err != nil {
		return fmt.Errorf("FAILED with -seed %d", o.seed)
	}
	log.Printf("passed with -seed %d", o.seed)
	return nil
}
