package main

import (
	"context"
	"log/slog"
	"sync"

	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/examples/internal/metrics"
)

// serveMetrics serves those of a member, until stop is called.
func serveMetrics(addr metrics.Addr, log *slog.Logger, member *lockhost.Member, fence lockhost.Fence) (stop func(), err error) {
	protection := "lease"
	if fence.Command != "" {
		protection = "fence"
	}
	var locks metrics.Locks
	stopServer, err := addr.Serve(log, func(s metrics.Scrape) { locks.Collect(s, "lockd", protection) })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		for ms := member.Await(ctx); ms != nil; ms = member.Await(ctx) {
			locks.Follow(ms.Space)
			select {
			case <-ms.Recalled.Done():
			case <-ctx.Done():
			}
		}
	})
	return func() {
		stopServer()
		cancel()
		following.Wait()
	}, nil
}
