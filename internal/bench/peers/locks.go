package main

import (
	"context"
	"fmt"
)

// compareLocks keeps etcd's data in memory, as ours is.
func compareLocks(ctx context.Context) error {
	ours, err := startCorosync(ctx)
	if err != nil {
		return err
	}
	defer ours.close()
	theirs, err := startEtcd(ctx, "/dev/shm")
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
