package cpg

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A Session is one epoch of a [Group]. It has the group's sends, but they fail
// for good once the epoch has ended. Give it to work that was begun in the
// epoch, so that a request from before a crash cannot surface after it.
type Session struct {
	group       *Group
	link        *redial.Link
	self        Member
	maxFragment int // the longest message that needs no fragments

	// sendLock keeps senders in order. One holds it from its first message to its
	// last, also while it waits for the window.
	sendLock wait.Lock
	// writeLock is held for a write, or through all fragments of a message. A marker
	// needs only this, and so can free a window that is full of dropped messages.
	writeLock wait.Lock
	inflight  inflight
	multicast cpgwire.Multicast // under the inflight's lock

	markerRunning sync.WaitGroup
	replaced      chan struct{} // It is closed when the next epoch has begun.
	left          atomic.Bool   // The daemon has accepted a leave.
	closeAtOnce   atomic.Bool   // A close must not wait for room in the daemon's queue.
}

// headRoom is how far libcpg keeps a single message below the daemon's limit, so that
// its event fits the buffer of every peer.
const headRoom = 1024

func newSession(g *Group, l *redial.Link, self Member, requestLimit int) *Session {
	return &Session{
		group:       g,
		link:        l,
		self:        self,
		maxFragment: min(requestLimit-headRoom, l.MaxRequest()-cpgwire.FragmentHeadSize),
		sendLock:    wait.NewLock(),
		writeLock:   wait.NewLock(),
		multicast:   cpgwire.NewMulticast(),
		inflight:    inflight{link: l, window: requestLimit, losses: g.losses, room: make(chan struct{}, 1), markerWake: make(chan struct{}, 1)},
		replaced:    make(chan struct{}),
	}
}

// Epoch returns the session's epoch.
func (s *Session) Epoch() ipc.Epoch {
	if s.link == nil {
		return 0
	}
	return s.link.Epoch
}

// Context returns a context that ends at the loss itself, before the
// [Disconnected] event is taken. [context.Cause] gives the reason.
func (s *Session) Context() context.Context {
	if s.link == nil {
		return wait.EndedPeriod(errs.ErrZeroHandle).Context(context.Background())
	}
	return s.link.Context()
}

// End ends the epoch as if the connection were lost, for a program that cannot
// follow the group any longer. The members see [ReasonProcDown], and the stream
// yields a [Disconnected] that wraps cause, after which the group joins again as
// usual. End does not wait, and does nothing if the epoch has ended already.
func (s *Session) End(cause error) {
	if s.link != nil {
		s.link.End(errs.Hide(cmp.Or(cause, errEnded), ipc.ErrClosed, ipc.ErrGaveUp, ipc.ErrNotSent, ipc.ErrUnconfirmed))
	}
}

var errEnded = errors.New("the program has ended the session")

// Send is [Group.Send] within this epoch.
func (s *Session) Send(ctx context.Context, data []byte) error {
	_, err := s.send(ctx, [][]byte{data}, false)
	return wrap("send", err)
}

// SendBatch is [Group.SendBatch] within this epoch.
func (s *Session) SendBatch(ctx context.Context, batch [][]byte) (int, error) {
	n, err := s.send(ctx, batch, false)
	return n, wrap("send", err)
}

// SendConfirmed is [Group.SendConfirmed] within this epoch.
func (s *Session) SendConfirmed(ctx context.Context, data []byte) error {
	_, err := s.send(ctx, [][]byte{data}, true)
	return wrap("send", err)
}

// Flush is [Group.Flush] for the messages of this epoch only.
func (s *Session) Flush(ctx context.Context) error { return wrap("flush", s.flush(ctx, s.Epoch())) }

func (s *Session) newWait() wait.Wait { return s.link.NewWait(s.link.Context()) }

// explain replaces the loss of this epoch with the end of the whole group, if
// that has come since, because the caller must act on the latter.
func (s *Session) explain(err error) error {
	if final := s.group.stream.Cause(); final != nil && errors.Is(err, ipc.ErrDisconnected) {
		return errs.Disconnected(final)
	}
	return err
}
