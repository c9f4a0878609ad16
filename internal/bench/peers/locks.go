// Peers measures package lock beside etcd's concurrency package, each on three
// nodes of this machine, and prints a Markdown table. It is a module of its own, so
// that users of the library do not get etcd's dependencies. Run nothing else on the
// machine meanwhile.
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
)

const callers = 1024

// An operation is what one caller repeats. Each caller has a name of its own.
type operation func(ctx context.Context, name string) error

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ours, err := startCorosync(ctx)
	if err != nil {
		return err
	}
	defer ours.close()
	theirs, err := startEtcd(ctx)
	if err != nil {
		return err
	}
	defer theirs.close()

	var echo, lock, etcdLock, rate, etcdRate []float64
	measurements := []struct {
		samples *[]float64
		op      operation
		callers int
	}{{&echo, ours.echo, 1}, {&lock, ours.lock, 1}, {&etcdLock, theirs.lock, 1}, {&rate, ours.lock, callers}, {&etcdRate, theirs.lock, callers}}
	for range *rounds {
		for _, m := range measurements {
			perSecond, err := measure(ctx, m.op, m.callers)
			if err != nil {
				return err
			}
			*m.samples = append(*m.samples, perSecond)
		}
	}
	micros := func(rates []float64) string { return fmt.Sprintf("%.0f µs", 1e6/quantile(rates, 0.5)) }
	fmt.Println("| Lock and unlock | Ours | Beside | Ratio (quartiles) |\n|---|---|---|---|")
	fmt.Printf("| one caller | %s | a bare echo, %s | %s |\n", micros(lock), micros(echo), ratio(echo, lock))
	fmt.Printf("| one caller | %s | etcd, %s | %s |\n", micros(lock), micros(etcdLock), ratio(etcdLock, lock))
	fmt.Printf("| %d callers | %.0f/s | etcd, %.0f/s | %s |\n", callers, quantile(rate, 0.5), quantile(etcdRate, 0.5), ratio(rate, etcdRate))
	return nil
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
