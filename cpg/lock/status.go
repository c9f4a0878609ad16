package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// A State says whether a space grants on this node, or why not. It prints and marshals as
// the name beside its constant.
type State int

const (
	// StateDisconnected means that corosync is gone, or the space has ended.
	StateDisconnected State = iota // disconnected
	// StateChanging means that the space waits for the processes of its next view.
	StateChanging // changing
	// StateInquorate means that this node has no quorum, or cannot tell.
	StateInquorate // inquorate
	// StateIncompatible means that a member's release is too old, or its state cannot be
	// read. [Status.Err] names the member.
	StateIncompatible // incompatible
	// StateFencing means that nodes have yet to be fenced.
	StateFencing // fencing
	// StateGranting means that all is well.
	StateGranting // granting
	// StateWaiting means that some or all locks wait for a member that is gone or silent, or
	// for this member's own lease.
	StateWaiting // waiting
	// StateFailing means that requests fail here, because of [Config.Dir] or [Config.Guard].
	StateFailing // failing
)

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name.
func (s *State) UnmarshalText(text []byte) error {
	return parseName(s, text, StateDisconnected, StateFailing)
}

// A Status is a space as one member sees it. The caller owns its lists.
type Status struct {
	State State
	// Err says why some or all locks are not granted. It is nil while granting, and during
	// a change of view that is not overdue.
	Err error
	// Self is this member. It is zero while disconnected.
	Self view.Member
	// View is the last view, and Members are its members.
	View    view.ID
	Members []view.Member
	// Excluded are the former members that views leave out, because they do not answer.
	Excluded []cpg.Member
	// Silent are the members of the view that have stopped renewing their lease.
	Silent []cpg.Member
	// Awaited are the processes that hold up granting, once they are overdue.
	Awaited []cpg.Member
	// Fencing are the nodes that have yet to be fenced.
	Fencing []ipc.NodeID
}

// Status returns the present status. Its cost does not depend on the number of locks.
func (s *Space) Status() Status {
	if err := s.check(context.Background()); err != nil {
		return Status{Err: wrap("status", err)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status()
}

func (s *Space) status() Status {
	c := s.core.Status()
	return Status{State(c.State), wrap("status", c.Err), c.Self, c.View, c.Members, c.Excluded, c.Silent, c.Awaited, c.Fencing}
}

func (s *Status) equal(o *Status) bool {
	return s.State == o.State && fmt.Sprint(s.Err) == fmt.Sprint(o.Err) && s.Self == o.Self && s.View == o.View &&
		slices.Equal(s.Excluded, o.Excluded) && slices.Equal(s.Silent, o.Silent) && slices.Equal(s.Awaited, o.Awaited) && slices.Equal(s.Fencing, o.Fencing)
}

// Watch yields the present status, and then the latest after each change. It just ends
// after Close or Leave. Any other error, such as the end of ctx, is yielded and ends it too.
func (s *Space) Watch(ctx context.Context) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		err := s.check(ctx)
		for last := (*Status)(nil); err == nil; err = cmp.Or(err, ctx.Err()) {
			s.mu.Lock()
			err = s.await(ctx, func() bool {
				now := s.status()
				return last == nil || !last.equal(&now)
			})
			own, theirs := s.status(), s.status()
			s.mu.Unlock()
			if last = &own; err == nil && !yield(theirs, nil) {
				return
			}
		}
		if !errors.Is(err, ipc.ErrClosed) {
			yield(Status{}, wrap("watch", err))
		}
	}
}

// Stats holds a member's totals since Join, and what it has now.
type Stats struct {
	// Grants counts the locks that this member has got, and Losses those that it has lost.
	Grants, Losses uint64
	// Renewals counts the extensions of its lease, and Views the views that it was in.
	Renewals, Views uint64
	// Fences and FenceFailures count the outcomes of its calls of [Config.Fence].
	Fences, FenceFailures uint64
	// Held are its locks that are not unlocked, and Waiting its requests that wait.
	Held, Waiting int
	// Lease is the length of its lease, which follows corosync's timeouts.
	Lease time.Duration
	// Expiry is when that ends unless it is renewed, or zero if it has none.
	Expiry time.Time
}

// Stats returns the member's statistics. It works after Close too.
func (s *Space) Stats() Stats {
	if s.isZero() {
		return Stats{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.core.Stats()
	stats := Stats{c.Grants, c.Losses, c.Renewals, c.Views, c.Fences, c.FenceFailures, c.Held, c.Waiting, c.Lease, time.Time{}}
	if expiry := s.core.Expiry(); expiry != 0 {
		stats.Expiry = clock.Time(expiry)
	}
	return stats
}

// A Claim is a lock that some member holds or waits for.
type Claim struct {
	Name string
	Mode Mode
	// Held is false while it waits.
	Held bool
	// Converting is the mode that a holder waits for, or zero. For a conversion between
	// Shared and ConcurrentWrite it is ProtectedWrite, which covers both.
	Converting Mode
	// Member has asked for it, on behalf of the process PID on its node.
	Member view.Member
	PID    uint32
	// Token is that of [Held.Token].
	Token uint64
}

// Claims returns the holders and waiters of all locks in the last view. They are sorted
// by name. A name's holders come first, and then its waiters in their order.
func (s *Space) Claims() []Claim {
	if s.check(context.Background()) != nil {
		return nil
	}
	s.listing.Lock()
	defer s.listing.Unlock()
	s.mu.Lock()
	claims := make([]Claim, 0, s.core.Table().Len())
	for c := range s.core.Table().All() {
		claims = append(claims, Claim{c.Name, Mode(c.Mode), c.Held, Mode(c.Want), s.core.Owner(c), c.PID, c.Token})
	}
	s.mu.Unlock()

	// A stable sort would take several times as long.
	locks := make([][]Claim, 0, len(claims))
	for start, end := 0, 1; start < len(claims); end++ {
		if end == len(claims) || claims[end].Name != claims[start].Name {
			locks, start = append(locks, claims[start:end]), end
		}
	}
	slices.SortFunc(locks, func(a, b []Claim) int { return cmp.Compare(a[0].Name, b[0].Name) })
	return slices.Concat(locks...)
}
