// Peers measures package lock beside etcd's concurrency package, and package replica
// beside etcd and hashicorp/raft. Each runs on three nodes of this machine. The arguments
// "locks" and "replica" choose one of the two Markdown tables that it prints.
//
// It is a module of its own, so that users of the library do not get the peers'
// dependencies. Run nothing else on the machine meanwhile.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	rounds   = flag.Int("rounds", 11, "measure each figure this many times")
	duration = flag.Duration("time", 500*time.Millisecond, "the length of one measurement")
	kills    = flag.Int("kills", 5, "kill each leader this many times")
	disk     = flag.String("dir", "/var/tmp", "a directory on the disk that replicas sync to")
)

const callers = 1024

// An operation is what one caller repeats. Each caller has a name of its own.
type operation func(ctx context.Context, name string) error

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	switch {
	case len(args) == 0:
		if err := compareLocks(ctx); err != nil {
			return err
		}
		fmt.Println()
		return compareReplicas(ctx)
	case args[0] == "locks":
		return compareLocks(ctx)
	case args[0] == "replica":
		return compareReplicas(ctx)
	case args[0] == workerCommand:
		return runWorker(ctx, args[1], args[2], args[3:])
	default:
		return fmt.Errorf("there is no table %q: want locks or replica", args[0])
	}
}

// measure returns how often the callers together complete op in a second.
func measure(ctx context.Context, op operation, callers int) (float64, error) {
	var count atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range callers {
		group.Go(func() (err error) {
			for name := fmt.Sprint("resource/", i); err == nil && time.Since(start) < *duration; count.Add(1) {
				err = op(ctx, name)
			}
			return err
		})
	}
	err := group.Wait()
	return float64(count.Load()) / time.Since(start).Seconds(), err
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// ratio divides the samples round by round.
func ratio(a, b []float64) string {
	var ratios []float64
	for i := range a {
		ratios = append(ratios, a[i]/b[i])
	}
	return fmt.Sprintf("**%.2f** (%.2f–%.2f)", quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
}
