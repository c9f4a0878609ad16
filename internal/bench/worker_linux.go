package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
)

// work is our side of one comparison. It runs on a node, with the default
// configuration, and prints what the libcpg program prints.
func work(ctx context.Context, kind string, args []string) error {
	size, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(f)
		}
		if err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	s, err := workOn(ctx, kind, make([]byte, size))
	if err == nil {
		fmt.Println(s.count, s.seconds, s.cpu, s.median, s.p99)
	}
	return err
}

func workOn(ctx context.Context, kind string, data []byte) (sample, error) {
	switch kind {
	case "ask":
		return workOnClient(ctx)
	case "view":
		return workOnView(ctx, data)
	}
	g, err := cpg.Join(ctx, "bench", nil)
	if err != nil {
		return sample{}, err
	}
	defer g.Close()
	receive := receiver(ctx, g)
	switch batch := slices.Repeat([][]byte{data}, 64); kind {
	case "echo":
		return repeat(func() error { return errors.Join(g.Send(ctx, data), ignoreLength(receive)) })
	case "relay":
		echoes := make(chan error)
		go func() {
			for err := error(nil); err == nil; echoes <- err {
				err = ignoreLength(receive)
			}
		}()
		return repeat(func() error { return errors.Join(g.Send(ctx, data), <-echoes) })
	case "send":
		return stream(1, func() error { return g.Send(ctx, data) }, func() error { return g.Send(ctx, nil) }, receive)
	default:
		return stream(1, func() error {
			_, err := g.SendBatch(ctx, batch)
			return err
		}, func() error { return g.Send(ctx, nil) }, receive)
	}
}

func workOnClient(ctx context.Context) (sample, error) {
	c, err := cpg.Open(ctx, nil)
	if err != nil {
		return sample{}, err
	}
	defer c.Close()
	return repeat(func() error {
		_, err := c.LocalNode(ctx)
		return err
	})
}

func workOnView(ctx context.Context, data []byte) (sample, error) {
	g, err := view.Join(ctx, "bench", nil)
	if err != nil {
		return sample{}, err
	}
	defer g.Close()
	var e view.Event
	for err == nil && e.Kind != view.Installed {
		if err = g.NextInto(ctx, &e); err == nil && e.Kind == view.Exchange {
			err = g.HandOver(e.View.ID, nil)
		}
	}
	if err != nil {
		return sample{}, err
	}
	return stream(1, func() error { return g.Send(ctx, data) }, func() error { return g.Send(ctx, nil) }, func() (int, error) {
		if err := g.NextInto(ctx, &e); err != nil || e.Kind != view.Message {
			return 0, errors.Join(err, fmt.Errorf("an event %q in place of a message", e.Kind))
		}
		return len(e.Data), nil
	})
}

// receiver returns a function that takes the next message, and returns its length.
func receiver(ctx context.Context, g *cpg.Group) func() (int, error) {
	var e cpg.Event
	return func() (int, error) {
		for {
			if err := g.NextInto(ctx, &e); err != nil || e.Err != nil {
				return 0, errors.Join(err, e.Err)
			}
			if e.Kind == cpg.Message {
				return len(e.Data), nil
			}
		}
	}
}

func ignoreLength(receive func() (int, error)) error {
	_, err := receive()
	return err
}

// stream counts the messages that come back while some goroutines call send.
// Each ends with an empty message from finish.
func stream(senders int, send, finish func() error, receive func() (int, error)) (sample, error) {
	return measure(func() (count int, _ []float64, _ error) {
		var over atomic.Bool
		time.AfterFunc(*duration, func() { over.Store(true) })
		errs := make(chan error, senders)
		for range senders {
			go func() {
				var err error
				for err == nil && !over.Load() {
					err = send()
				}
				errs <- errors.Join(err, finish())
			}()
		}
		for senders > 0 {
			n, err := receive()
			if err == nil && n == 0 {
				senders, err = senders-1, <-errs
			}
			if err != nil {
				return 0, nil, err
			}
			count += min(n, 1)
		}
		return count, nil, nil
	})
}
