package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// A handles is a process's handles on one daemon, in the default configuration.
type handles struct {
	node    *ipctest.Node
	group   *cpg.Group
	client  *cpg.Client
	watcher *quorum.Watcher

	figures []*figure
}

type figure struct {
	label  string
	share  bool // of a core, and not seconds
	values []float64
}

func (s *handles) record(label string, share bool, value float64) {
	i := slices.IndexFunc(s.figures, func(f *figure) bool { return f.label == label })
	if i < 0 {
		i, s.figures = len(s.figures), append(s.figures, &figure{label: label, share: share})
	}
	s.figures[i].values = append(s.figures[i].values, value)
}

func (s *handles) since(label string, start time.Time) {
	s.record(label, false, time.Since(start).Seconds())
}

// recordCPU records the share of a core that this process uses during a call of wait
// that times out.
func (s *handles) recordCPU(ctx context.Context, label string, d time.Duration, wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	m, err := measure(func() (int, []float64, error) { return 0, nil, wait(ctx) })
	if !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s: the wait ended early: %w", label, err)
	}
	s.record(label, true, m.cpu/m.seconds)
	return nil
}

func (s *handles) until(kind cpg.Kind) func(context.Context) error {
	return func(ctx context.Context) error {
		for {
			if e, err := s.group.Next(ctx); err != nil || e.Kind == kind {
				return err
			}
		}
	}
}

func faults(ctx context.Context) error {
	cluster, err := ipctest.New(ctx, nil)
	if err != nil {
		return err
	}
	defer cluster.Close()
	s := &handles{node: cluster.Node(1)}
	if s.group, err = cpg.Join(ctx, "bench", &cpg.Config{IPC: *s.node.IPC()}); err != nil {
		return err
	}
	defer s.group.Close()
	if s.client, err = cpg.Open(ctx, s.node.IPC()); err != nil {
		return err
	}
	defer s.client.Close()
	if s.watcher, err = quorum.Watch(ctx, &quorum.Config{IPC: *s.node.IPC()}); err != nil {
		return err
	}
	defer s.watcher.Close()

	for range 5 {
		idle := 3*time.Second + rand.N(time.Second) // so that the stop falls anywhere between two probes
		if err := s.recordCPU(ctx, "CPU while idle", idle, s.until(cpg.Disconnected)); err != nil {
			return err
		}
		if err := errors.Join(s.stall(ctx), s.crash(ctx)); err != nil {
			return err
		}
	}
	heading("A group, a client and a quorum watcher", "Median of 5", "Worst")
	for _, f := range s.figures {
		format := span
		if f.share {
			format = func(share float64) string { return fmt.Sprintf("%.2g%% of a core", 100*share) }
		}
		row(f.label, format(quantile(f.values, 0.5)), format(quantile(f.values, 1)))
	}
	return nil
}

func (s *handles) stall(ctx context.Context) error {
	if err := s.watcher.WaitQuorate(ctx); err != nil {
		return err
	}
	quorate := s.watcher.WhileQuorate(ctx)
	start := time.Now()
	if err := errors.Join(s.node.Stop(), s.until(cpg.Stalled)(ctx)); err != nil {
		return err
	}
	<-quorate.Done()
	s.since("SIGSTOP to `Stalled` and `Unknown`", start)
	err := s.recordCPU(ctx, "CPU in a stall, with sends waiting", 2*time.Second, func(ctx context.Context) error {
		_, err := s.group.SendBatch(ctx, make([][]byte, 10_000))
		return err
	})
	start = time.Now()
	defer s.since("SIGCONT to `Resumed`", start)
	return errors.Join(err, s.node.Continue(), s.until(cpg.Resumed)(ctx))
}

func (s *handles) crash(ctx context.Context) error {
	if err := s.group.Flush(ctx); err != nil { // what the stall has left
		return err
	}
	// The stop keeps a call in flight.
	if err := s.node.Stop(); err != nil {
		return err
	}
	var failedAt time.Time
	sent := make(chan error, 1)
	go func() {
		err := s.group.Send(ctx, make([]byte, 2<<20))
		failedAt = time.Now()
		sent <- err
	}()
	time.Sleep(200 * time.Millisecond)
	start := time.Now()
	if err := errors.Join(syscall.Kill(s.node.PID(), syscall.SIGKILL), s.until(cpg.Disconnected)(ctx)); err != nil {
		return err
	}
	s.since("SIGKILL to `Disconnected`", start)
	if err := <-sent; !errors.Is(err, ipc.ErrDisconnected) {
		return errors.Join(errors.New("the call in flight did not fail with the connection"), err)
	}
	s.record("SIGKILL to the failure of a call in flight", false, failedAt.Sub(start).Seconds())
	if err := s.recordCPU(ctx, "CPU in an outage", 4*time.Second, s.until(cpg.Connected)); err != nil {
		return err
	}
	start = time.Now()
	defer s.since("restart to `Connected`", start)
	return errors.Join(s.node.Restart(), s.until(cpg.Connected)(ctx))
}
