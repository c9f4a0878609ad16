package lock

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// fenceExitLimit is how long Close waits for calls of [Config.Fence] to return.
const fenceExitLimit = 100 * time.Millisecond

// Leave ends the membership with the promise that all holders have stopped, so no
// fence follows. Locks that have not been unlocked are freed, and their contexts end.
// If some holder may still be at work, use [Space.Close].
//
// The space is closed whatever Leave returns, though Done can follow later if ctx has
// ended. After an error, as during an outage or when ctx ends, the other members may
// fence this node. So do not pass the context whose end is the reason for leaving.
func (s *Space) Leave(ctx context.Context) error {
	if s.isZero() {
		return wrap("leave", errs.ErrZeroHandle)
	}
	s.mu.Lock()
	err, leaving := s.machine.closeErr, s.left
	if err == nil {
		s.left = true
		s.machine.close(ipc.ErrClosed)
		s.afterInput()
	}
	s.mu.Unlock()
	if leaving { // Closing now would spoil the leave that is under way.
		s.awaitDone(ctx)
		return wrap("leave", err)
	}
	defer s.close(ctx)
	if err != nil {
		return wrap("leave", err)
	}
	err = s.group.Leave(ctx)
	failed := errors.Is(err, ipc.ErrDisconnected) || errors.Is(err, ipc.ErrClosed) || ctx.Err() != nil
	if errors.Is(err, ipc.ErrNotSent) && !failed {
		return nil // Releases that are lost do not matter, since the leave frees all locks.
	}
	return wrap("leave", err)
}

// Close ends the membership without a promise: the other members take it for a
// crash, and fence this node if they can. The contexts of all locks end first.
//
// Close may be called again, from any goroutine, and returns nil. It waits for the last
// write to [Config.Dir], and 100 ms at most for calls of [Config.Fence] to return.
func (s *Space) Close() error {
	if s.isZero() {
		return wrap("close", errs.ErrZeroHandle)
	}
	s.close(context.Background())
	return nil
}

// close does not wait beyond ctx, since a write to the directory can hang.
func (s *Space) close(ctx context.Context) {
	s.fail(ipc.ErrClosed)
	s.awaitDone(ctx)
	s.fences.Wait(fenceExitLimit)
	s.flushLog()
}

func (s *Space) awaitDone(ctx context.Context) {
	select {
	case <-s.done:
	case <-ctx.Done():
	}
}

// fail ends the space, unless it has ended already.
func (s *Space) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.close(reason(cause))
	s.stop(s.machine.closeErr)
	s.afterInput()
}

// shutDown waits for the end of the space, and frees all that it has.
func (s *Space) shutDown() {
	<-s.ctx.Done()
	s.disconnect()
	if s.dir != nil {
		s.mu.Lock()
		s.machine.closeRecord(s.node, s.left)
		s.machine.closeMark()
		s.mu.Unlock()
		s.writeOnce()
		s.dir.close()
	}
	close(s.done)
}

// disconnect closes the connections that are open, and waits for their goroutines.
func (s *Space) disconnect() {
	if s.group != nil {
		_ = s.group.Close()
	}
	if s.register != nil {
		_ = s.register.Close()
	}
	if s.tokenTimeouts != nil {
		_ = s.tokenTimeouts.Close()
	}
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
