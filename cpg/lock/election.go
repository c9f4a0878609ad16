package lock

import (
	"context"
	"errors"
	"iter"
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

// An observer is signalled when a name's leader may have changed.
type observer struct{ changed chan struct{} }

func (s *Space) observe(ctx context.Context, name string, yield func(Leader, error) bool) error {
	m, o := s.machine, &observer{make(chan struct{}, 1)}
	s.mu.Lock()
	m.observers[name] = append(m.observers[name], o)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		m.observers[name] = slices.DeleteFunc(m.observers[name], func(other *observer) bool { return other == o })
		if len(m.observers[name]) == 0 {
			delete(m.observers, name)
		}
	}()

	var last *Leader
	return wait.Until(ctx, o.changed, func() (bool, error) {
		s.mu.Lock()
		leader, err := m.leader(name), m.closeErr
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

func (m *machine) leader(name string) Leader {
	if l := m.table.locks[name]; l != nil && l.held[Exclusive] > 0 && m.suspendErr == nil {
		for c := l.holders.first; c != nil; c = c.next {
			if c.mode == Exclusive && !c.lost {
				leader := Leader{Known: true, Member: m.owners[c.member], Token: c.token}
				leader.Value = append(leader.Value, c.value...)
				return leader
			}
		}
	}
	return Leader{}
}

func (m *machine) leaderChanged(name string) {
	for _, o := range m.observers[name] {
		wait.Signal(o.changed)
	}
}

func (m *machine) allLeadersChanged() {
	for name := range m.observers {
		m.leaderChanged(name)
	}
}
