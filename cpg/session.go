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

	// A sender holds sendLock from its first message to its last, also while it
	// waits for the window. It holds writeLock only to write, or through a large
	// message; so a marker, which needs only writeLock, can free a window that is
	// full of lost messages.
	sendLock, writeLock wait.Lock
	multicast           cpgwire.Multicast // under writeLock

	room          chan struct{} // wakes the sender that waits for the window
	markerWake    chan struct{} // wakes markerLoop
	replaced      chan struct{} // closed when the next epoch has begun
	markerRunning sync.WaitGroup
	left          atomic.Bool // the daemon has accepted a leave
	hurry         atomic.Bool // a close must not wait

	mu       sync.Mutex
	inflight inflight
	wantRoom bool
	markers  markerState
}

// maxFragment is the longest single message of libcpg, whose event fits the
// buffer of every peer.
const maxFragment = 1<<20 - 1024

func newSession(g *Group, l *redial.Link, self Member) *Session {
	return &Session{
		group:       g,
		link:        l,
		self:        self,
		maxFragment: min(maxFragment, l.MaxRequest()-cpgwire.FragmentHeadSize),
		sendLock:    wait.NewLock(),
		writeLock:   wait.NewLock(),
		multicast:   cpgwire.NewMulticast(),
		room:        make(chan struct{}, 1),
		markerWake:  make(chan struct{}, 1),
		replaced:    make(chan struct{}),
	}
}

// Epoch returns the session's epoch.
func (s *Session) Epoch() ipc.Epoch { return s.link.Epoch }

// Context returns a context that ends at the loss itself, before the
// [Disconnected] event is taken. [context.Cause] gives the reason.
func (s *Session) Context() context.Context { return s.link.Context() }

// End ends the epoch as if the connection were lost, for a program that cannot
// follow the group any longer. The members see [ReasonProcDown], and the stream
// yields a [Disconnected] that wraps cause, after which the group joins again as
// usual. End does not wait, and does nothing if the epoch has ended already.
func (s *Session) End(cause error) {
	s.link.End(errs.Hide(cmp.Or(cause, errEnded), ipc.ErrClosed, ipc.ErrGaveUp, ipc.ErrNotSent, ipc.ErrUnconfirmed))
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
// that has come since: it is what the caller must act on.
func (s *Session) explain(err error) error {
	if final := s.group.stream.Err(); final != nil && errors.Is(err, ipc.ErrDisconnected) {
		return errs.Disconnected(final)
	}
	return err
}
