package cpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/ipc"
)

// These say how long a close waits for the daemon to accept a finalize.
const (
	closeStep      = 10 * time.Millisecond // It decides again after each step.
	closeHurried   = 50 * time.Millisecond
	closeSilent    = 500 * time.Millisecond
	closeCongested = 10 * time.Second // while the daemon's send queue is full
)

var errLeft = fmt.Errorf("%w after a leave in good order", ipc.ErrClosed)

// Leave waits for the messages sent so far, leaves the group, and closes it.
// The members see [ReasonLeave], which programs such as dlm_controld take as a
// promise that this one has finished its work. So use Close after an error.
//
// The group is closed whatever Leave returns. If it could not leave, as during
// an outage or when ctx ends, the members see another reason. Losses do not keep
// it from leaving; it reports them as [Group.Flush] does. A second Leave waits for
// the first, and gives [ipc.ErrClosed].
func (g *Group) Leave(ctx context.Context) error {
	if g == nil || g.stream == nil {
		return wrap("leave", errs.ErrZeroHandle)
	}
	defer context.AfterFunc(ctx, func() { g.latest.Load().closeAtOnce.Store(true) })()
	if g.leaving.Swap(true) {
		select {
		case <-g.Done(): // The call that came first has finished.
		case <-ctx.Done():
		}
		_ = g.Close()
		return wrap("leave", ipc.ErrClosed)
	}
	since := g.losses.Cursor()
	s := g.latest.Load()
	err := s.explain(errs.Reason(s.leave(ctx)))
	_ = g.Close()
	switch losses := g.takeLosses(since, losslog.AllEpochs); {
	case err == nil:
		err = losses
	case losses != nil:
		err = fmt.Errorf("%w; %w", err, losses)
	}
	return wrap("leave", err)
}

func (s *Session) leave(ctx context.Context) error {
	// Sends that begin after this one see that the group is leaving.
	w := s.newWait()
	if err := s.sendLock.Acquire(ctx, &w, "earlier sends"); err != nil {
		return err
	}
	s.sendLock.Release()
	if err := s.drain(ctx); err != nil {
		return err
	}
	if err := s.link.Err(); err != nil {
		return err
	}
	if err := s.link.Ask(ctx, cpgwire.Leave(s.group.name, s.self.PID), cpgwire.LeaveReply, nil); err != nil && !errors.Is(s.link.Err(), errLeft) {
		return err
	}
	s.left.Store(true)
	// The receiver ends the epoch when it sees the leave.
	if err := w.For(ctx, "the leave to go round the cluster", nil); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

// Close ends the membership without a leave: the members see [ReasonProcDown].
// It does not wait for messages that are on their way. The stream then yields
// what was queued, a last [Disconnected] unless it ends with one already, and
// [ipc.ErrClosed].
//
// Close is quick, and takes about half a second at most if the daemon is silent.
// Only while the daemon's send queue is full does it wait for up to 10 s,
// since a close at that time would leave a ghost member behind. It may be
// called again, from any goroutine, and returns nil.
func (g *Group) Close() error { return cmp.Or(g, new(Group)).stream.Close() }

// Finalize implements [redial.Finalizer]. The daemon tells the members of a close only
// if its send queue has room, which an accepted finalize shows.
func (r *receiver) Finalize(queueHasRoom func() bool) {
	if r.left.Load() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	finalized, refusals := make(chan error, 1), r.link.Refusals()
	go func() { finalized <- r.link.Ask(ctx, cpgwire.Finalize(), cpgwire.FinalizeReply, nil) }()
	for start, congested := time.Now(), false; ; {
		select {
		case <-finalized:
			return
		case <-time.After(closeStep):
		}
		flowControl := r.link.FlowControl()
		// The daemon clears its flow control flag when its queue is completely full, so
		// a congestion that was seen once is taken to last.
		congested = congested || flowControl || r.link.Refusals() > refusals
		limit := closeSilent
		switch {
		case r.closeAtOnce.Load() && congested:
			limit = 0
		case r.closeAtOnce.Load(), r.link.Stalled(), flowControl && queueHasRoom():
			limit = closeHurried
		case congested:
			limit = closeCongested
		}
		if time.Since(start) >= limit {
			cancel()
			<-finalized
			return
		}
	}
}
