package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func scale(ctx context.Context) error {
	cluster, err := ipctest.New(ctx, nil)
	if err != nil {
		return err
	}
	defer cluster.Close()
	cfg := &cpg.Config{IPC: *cluster.Node(1).IPC()}
	if err := scaleGroups(ctx, cfg); err != nil {
		return err
	}
	g, err := cpg.Join(ctx, "bench", cfg)
	if err != nil {
		return err
	}
	defer g.Close()
	return errors.Join(scaleSenders(ctx, g), scaleSize(ctx, g))
}

func scaleSenders(ctx context.Context, g *cpg.Group) error {
	heading("Goroutines, 64 B", "`Send`", "CPU each", "`SendConfirmed`", "Its median", "p99")
	data, receive := make([]byte, 64), receiver(ctx, g)
	finish := func() error { return g.Send(ctx, nil) }
	for _, senders := range []int{1, 4, 16, 64} {
		plain, err := stream(senders, func() error { return g.Send(ctx, data) }, finish, receive)
		if err != nil {
			return err
		}
		var mu sync.Mutex
		var times []float64
		confirmed, err := stream(senders, func() error {
			start := time.Now()
			err := g.SendConfirmed(ctx, data)
			took := time.Since(start).Seconds()
			mu.Lock()
			defer mu.Unlock()
			times = append(times, took)
			return err
		}, finish, receive)
		if err != nil {
			return err
		}
		row(strconv.Itoa(senders), perSecond(plain.rate()), span(plain.cpu/plain.count),
			perSecond(confirmed.rate()), span(quantile(times, 0.5)), span(quantile(times, 0.99)))
	}
	return nil
}

func scaleSize(ctx context.Context, g *cpg.Group) error {
	heading("Message", "From send to own delivery", "p99, or worst of 5 or more", "For each MiB", "CPU for each MiB")
	receive := receiver(ctx, g)
	for _, mib := range []int{1, 4, 16, 64} {
		data := make([]byte, mib<<20)
		s, err := repeat(func() error { return errors.Join(g.Send(ctx, data), ignoreLength(receive)) })
		if err != nil {
			return err
		}
		row(fmt.Sprint(mib, " MiB"), span(s.median), span(s.p99), span(s.median/float64(mib)), span(s.cpu/s.count/float64(mib)))
	}
	return nil
}

type footprint struct{ heap, goroutines, descriptors int }

func takeFootprint() (footprint, error) {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fds, err := os.ReadDir("/proc/self/fd")
	return footprint{int(stats.HeapAlloc + stats.StackInuse), runtime.NumGoroutine(), len(fds)}, err
}

func scaleGroups(ctx context.Context, cfg *cpg.Config) error {
	heading("Groups", "Heap and stacks each", "Goroutines each", "Descriptors each", "Threads ever made", "Echo, in turn", "p99")
	before, err := takeFootprint()
	if err != nil {
		return err
	}
	var echoes []func() error
	for _, groups := range []int{1, 10, 100} {
		for len(echoes) < groups {
			g, err := cpg.Join(ctx, fmt.Sprint("bench", len(echoes)), cfg)
			if err != nil {
				return err
			}
			defer g.Close()
			data, receive := make([]byte, 64), receiver(ctx, g)
			echoes = append(echoes, func() error { return errors.Join(g.Send(ctx, data), ignoreLength(receive)) })
		}
		turn := 0
		s, err := repeat(func() error {
			turn++
			return echoes[turn%groups]()
		})
		if err != nil {
			return err
		}
		now, err := takeFootprint()
		if err != nil {
			return err
		}
		each := func(total int) string { return fmt.Sprintf("%.3g", float64(total)/float64(groups)) }
		row(strconv.Itoa(groups), each((now.heap-before.heap)>>10)+" KiB", each(now.goroutines-before.goroutines),
			each(now.descriptors-before.descriptors), strconv.Itoa(pprof.Lookup("threadcreate").Count()), span(s.median), span(s.p99))
	}
	return nil
}
