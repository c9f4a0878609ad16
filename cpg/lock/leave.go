package lock

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// fenceExitLimit is how long Close waits for calls of [Config.Fence] to return.
	fenceExitLimit = 100 * time.Millisecond
	// leaveLimit is how long Close tries to leave. A member without locks that just hangs
	// up is not fenced either, unless its node is lost too.
	leaveLimit = 500 * time.Millisecond
)

// Leave ends the membership with the promise that all holders have stopped, so nobody waits
// for them and no fence follows. Locks that have not been unlocked are freed, and their
// contexts end. If some holder may still be at work, use [Space.Close].
//
// The space is closed whatever Leave returns, though Done can follow later if ctx has
// ended. After an error, as during an outage or when ctx ends, the other members may
// fence this node. So do not pass the context whose end is the reason for leaving.
func (s *Space) Leave(ctx context.Context) error {
	if s.isZero() {
		return wrap("leave", errs.ErrZeroHandle)
	}
	began, err := s.beginLeave(true)
	if began {
		err = s.leave(ctx)
	}
	s.awaitEnd(ctx)
	return wrap("leave", err)
}

// beginLeave closes the core, unless that is closed already or holders may be at work.
func (s *Space) beginLeave(promised bool) (began bool, closed error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if closed = s.core.Closed(); closed != nil || !promised && s.core.Stats().Held > 0 {
		return false, closed
	}
	s.core.Close(ipc.ErrClosed, true, clock.Now())
	s.flush()
	return true, nil
}

func (s *Space) leave(ctx context.Context) error {
	defer s.fail(ipc.ErrClosed)
	err := s.group.Leave(ctx)
	failed := errors.Is(err, ipc.ErrDisconnected) || errors.Is(err, ipc.ErrClosed) || ctx.Err() != nil
	if errors.Is(err, ipc.ErrNotSent) && !failed {
		return nil // Releases that are lost do not matter, since the leave frees all locks.
	}
	return err
}

// Close ends the membership. With nothing held that is a leave, so a deferred Close is right.
// Otherwise it counts as a crash: the contexts of all locks end, the other members wait for
// the holders to stop or fence this node, and a [Guard] stays armed until they have unlocked.
//
// Close may be called again, from any goroutine, and returns nil. It waits for the last
// write to [Config.Dir], and 100 ms at most for calls of [Config.Fence] to return.
func (s *Space) Close() error {
	if s.isZero() {
		return wrap("close", errs.ErrZeroHandle)
	}
	if began, _ := s.beginLeave(false); began {
		ctx, cancel := context.WithTimeout(context.Background(), leaveLimit)
		defer cancel()
		_ = s.leave(ctx)
	}
	s.fail(ipc.ErrClosed)
	s.awaitEnd(context.Background())
	return nil
}

// awaitEnd does not wait beyond ctx, since a write to the directory can hang.
func (s *Space) awaitEnd(ctx context.Context) {
	select {
	case <-s.done:
	case <-ctx.Done():
	}
	s.awaitFences()
	s.flushLog()
}

// fail ends the space, unless it has ended already.
func (s *Space) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.core.Close(core.Reason(cause), false, clock.Now())
	s.stop(s.core.Closed())
	s.flush()
}

// shutDown waits for the end of the space, and frees all that it has.
func (s *Space) shutDown() {
	<-s.ctx.Done()
	s.disconnect()
	if s.dir != nil {
		s.mu.Lock()
		last := s.core.LastWrite()
		s.mu.Unlock()
		if err := s.dir.write(last); err != nil {
			s.log.Warn("could not make the last write to the directory", "cause", err)
		}
		s.dir.close()
	}
	close(s.done)
}

// disconnect closes the connections that are open, and waits for their goroutines.
func (s *Space) disconnect() {
	_, _, _ = s.group.Close(), s.memberGroup.Close(), s.cmap.Close() // Those that are nil say so.
	s.running.Wait()
}

// Done returns a channel that is closed when the space has ended for good, and its
// name can be joined again. A space outlives corosync, so that takes Close, Leave,
// [ipc.Config.GiveUpAfter] or an error that retrying cannot cure.
func (s *Space) Done() <-chan struct{} {
	if s.isZero() {
		return wait.Closed
	}
	return s.done
}

// Err returns nil until Done is closed, and then the reason. After Close or Leave that
// wraps [ipc.ErrClosed].
func (s *Space) Err() error {
	switch {
	case s.isZero():
		return wrap("membership", errs.ErrZeroHandle)
	case !wait.IsClosed(s.done):
		return nil
	}
	return wrap("membership", context.Cause(s.ctx))
}
