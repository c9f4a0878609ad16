package lock

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A Leader is the holder of an Exclusive lock.
type Leader struct {
	// Known is false if nobody leads, or this node cannot tell. The other fields are
	// then zero.
	Known  bool
	Member view.Member
	// Value is what the leader has passed to [Space.Campaign]. The caller owns it.
	Value []byte
	Token uint64
}

// Campaign waits until this process leads the election of that name. It is [Space.Lock]
// with Exclusive and a value of at most [MaxValueBytes], such as an address, which
// [Space.Observe] shows on all nodes. Unlock resigns.
func (s *Space) Campaign(ctx context.Context, name string, value []byte) (*Held, error) {
	return s.acquire(ctx, Request{Name: name, Mode: Exclusive, Value: value, PID: ownPID})
}

// Observe yields the present leader of an election, and then each change. A slow reader
// skips leaders that have come and gone, and always gets the latest. What it yields can
// be out of date at once, so use it to find the leader and not to decide who may act.
//
// It just ends after Close or Leave. Any other error, such as the end of ctx, is
// yielded and ends it too.
func (s *Space) Observe(ctx context.Context, name string) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		err := s.check(ctx)
		if err == nil {
			err = checkName(name)
		}
		if err == nil {
			err = s.observe(ctx, name, yield)
		}
		if err != nil && !errors.Is(err, ipc.ErrClosed) {
			yield(Leader{}, wrap("observe", err))
		}
	}
}

func (s *Space) observe(ctx context.Context, name string, yield func(Leader, error) bool) error {
	changed := make(chan struct{}, 1)
	s.mu.Lock()
	s.observers[name] = append(s.observers[name], changed)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.observers[name] = slices.DeleteFunc(s.observers[name], func(other chan struct{}) bool { return other == changed })
		if len(s.observers[name]) == 0 {
			delete(s.observers, name)
		}
	}()

	var last *Leader
	return wait.Until(ctx, changed, func() (bool, error) {
		s.mu.Lock()
		leader, err := s.leader(name), s.core.Closed()
		s.mu.Unlock()
		if last == nil && err == nil || last != nil && (last.Member != leader.Member || last.Token != leader.Token) {
			last = &leader
			if !yield(leader, nil) {
				return true, nil
			}
		}
		return false, err
	})
}

func (s *Space) leader(name string) Leader {
	c := s.core.Leader(name)
	if c == nil {
		return Leader{}
	}
	return Leader{Known: true, Member: s.core.Owner(c), Value: append([]byte(nil), c.Value...), Token: c.Token}
}

// wakeObservers signals those whose leader may have changed. The caller holds mu.
func (s *Space) wakeObservers(names []string, all bool) {
	if len(s.observers) == 0 {
		return
	}
	if all {
		names = slices.Collect(maps.Keys(s.observers))
	}
	for _, name := range names {
		for _, changed := range s.observers[name] {
			wait.Signal(changed)
		}
	}
}
