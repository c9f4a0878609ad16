package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// This file tells a session's holders when their locks are lost or recalled, and carries
// its waiters over from one membership to the next.

// watch tells a holder if its lock is lost, now or later. The caller holds mu.
//
// A space loses all its locks together, so one lock's context stands for them all, until
// that lock ends. With a goroutine for each, the loss of many would take seconds.
func (s *session) watch(e *entry) {
	ctx := e.held.Context()
	switch {
	case ctx.Err() != nil:
		s.tellLost(e, context.Cause(ctx))
	case !s.watching:
		s.watching = true
		context.AfterFunc(ctx, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.watching = false
			for e := range s.holding {
				s.watch(e)
			}
		})
	}
}

func (s *session) tellLost(e *entry, why error) {
	delete(s.holding, e)
	s.tell(e, eventLost, why)
}

// followMemberships moves the session from each membership to the next.
func (s *session) followMemberships() {
	for ms := s.member.Await(s.ctx); ms != nil; ms = s.member.Await(s.ctx) {
		s.mu.Lock()
		s.switchMembership(ms)
		s.mu.Unlock()
		select {
		case <-ms.Recalled.Done():
		case <-s.ctx.Done():
		}
		s.mu.Lock()
		s.switchMembership(nil)
		s.mu.Unlock()
	}
}

// switchMembership lets go of a membership that has been recalled, and takes up the next if that is
// ready. The caller holds mu.
func (s *session) switchMembership(next *lockhost.Membership) {
	if ms := s.membership; ms != nil && ms.Recalled.Err() != nil {
		s.membership = nil
		s.recall(ms)
	}
	if s.membership == nil && next != nil && next.Recalled.Err() == nil {
		unsubmitted := slices.DeleteFunc(s.unsubmitted, func(e *entry) bool { return e.over })
		s.membership, s.unsubmitted = next, nil
		slices.SortFunc(unsubmitted, func(a, b *entry) int { return cmp.Compare(a.number, b.number) })
		for _, e := range unsubmitted {
			s.submit(e)
		}
	}
}

// recall parks the waiters, and tells the holders. The caller holds mu.
func (s *session) recall(ms *lockhost.Membership) {
	for e := range s.waiting {
		delete(s.waiting, e)
		e.pending.Cancel()
		s.submit(e)
	}
	why := context.Cause(ms.Recalled)
	for e := range s.holding {
		if e.recall {
			s.tell(e, eventRecalled, why)
		} else {
			s.tellLost(e, why)
		}
	}
	context.AfterFunc(ms.Expired, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for e := range s.holding {
			if e.membership == ms {
				s.tellLost(e, why)
			}
		}
	})
}
