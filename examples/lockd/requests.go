package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// This file passes a session's requests on to package lock, and the answers back.

const (
	// Each unanswered request has a goroutine. So after each burst of requests, the
	// session waits up to burstWait for the cluster to catch up.
	burst, burstWait = 1024, 100 * time.Millisecond
	// maxSessionBytes bounds a client's requests, so that it leaves room for others.
	maxSessionBytes = 16 << 20
)

var errNotJoined = errors.New("this node is in no quorate view")

// An entry is a client's request for a lock.
type entry struct {
	lock.Request
	id, number uint64
	timer      *time.Timer
	recall     bool // The client can be asked to finish, before it is told of a loss.

	membership *lockhost.Membership
	pending    *lock.Pending // It is nil until the request is first passed on.
	held       *lock.Held
	converting bool
	over       bool
}

func (e *entry) size() int { return len(e.Name) + lock.RequestOverhead }

func (s *session) lock(r request) error {
	mode, err := r.mode()
	if err := cmp.Or(checkName(r.Name), err); err != nil {
		return err
	}
	e := &entry{id: r.ID, recall: r.Recall, Request: lock.Request{Name: r.Name, Mode: mode, Try: r.Try, PID: r.PID}}
	if err := s.add(e, time.Duration(r.TimeoutMS)*time.Millisecond); err != nil {
		return err
	}
	if ms := s.member.Current(); ms != nil && e.number%burst == 0 {
		ctx, cancel := context.WithTimeout(s.ctx, burstWait)
		defer cancel()
		_ = ms.Flush(ctx) // It is only a pause.
	}
	return nil
}

func (s *session) add(e *entry, timeout time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.overLimit:
		return s.errFull
	case s.closing:
		return errors.New("this connection is closing")
	case s.requests[e.id] != nil:
		return fmt.Errorf("the id %d is in use", e.id)
	case s.bytes+e.size() > maxSessionBytes:
		return errors.New("this connection has too many requests")
	case s.requestBytes.Load()+int64(e.size()) > lock.MaxRequestBytes: // Package lock does not see those that wait for a membership.
		return errors.New("this node has too many requests")
	}
	s.asked++
	s.requestBytes.Add(int64(e.size()))
	s.requests[e.id], s.bytes, e.number = e, s.bytes+e.size(), s.asked
	if timeout > 0 {
		e.timer = time.AfterFunc(timeout, func() { s.timeOut(e, timeout) })
	}
	s.switchMembership(s.member.Current())
	s.submit(e)
	return nil
}

// submit passes a request on, or keeps it until there is a membership. The caller holds mu.
func (s *session) submit(e *entry) {
	ms := s.membership
	switch {
	case ms == nil && e.Try:
		s.finish(e, eventDenied, errNotJoined)
		return
	case ms == nil:
		s.unsubmitted = append(s.unsubmitted, e)
		return
	}
	p, err := ms.Enqueue(e.Request)
	switch {
	case errors.Is(err, lock.ErrUnavailable):
		s.finish(e, eventDenied, err)
	case err != nil:
		s.finish(e, eventError, err)
	default:
		e.membership, e.pending, s.waiting[e] = ms, p, true
		go func() {
			<-p.Done()
			s.mu.Lock()
			defer s.mu.Unlock()
			s.answer(e)
		}()
	}
}

// answer tells the client if a request has been granted or denied. The caller holds mu.
func (s *session) answer(e *entry) {
	if !s.waiting[e] {
		return
	}
	select {
	case <-e.pending.Done():
	default:
		return
	}
	switch held, err := e.pending.Wait(context.Background()); {
	case e.membership.Recalled.Err() != nil: // switchMembership deals with it.
	case err != nil:
		s.finish(e, eventDenied, err)
	case e.membership.BeginUse():
		delete(s.waiting, e)
		e.held = held
		s.tell(e, eventGranted, nil)
		s.holding[e] = true
		s.watch(e)
	}
}

func (s *session) timeOut(e *entry, timeout time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.answer(e); e.held != nil || e.over {
		return
	}
	blocked := errNotJoined
	if s.membership != nil {
		blocked = reason(s.membership.Status().Err)
	}
	why := fmt.Errorf("timed out after %v", timeout)
	if blocked != nil {
		why = fmt.Errorf("%w: %w", why, blocked)
	}
	s.finish(e, eventDenied, why)
}

func (s *session) unlock(id uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := s.requests[id]; {
	case e == nil:
		return fmt.Errorf("no request has the id %d", id)
	case e.over:
	case e.pending == nil:
		s.finish(e, eventReleased, nil)
	default:
		if s.holding[e] {
			s.watch(e) // The client must learn of a loss that came first.
		}
		s.endRequest(e)
		if s.releasing = append(s.releasing, e); len(s.releasing) == 1 {
			go s.confirmReleases()
		}
	}
	return nil
}

// confirmReleases replies to unlocks, once no later request can find their locks taken.
func (s *session) confirmReleases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.releasing) > 0 {
		n := len(s.releasing)
		s.mu.Unlock()
		_ = s.member.Current().Flush(s.ctx) // The locks end with the membership or the session too.
		s.mu.Lock()
		for e := range s.waiting {
			s.answer(e) // The grants that the unlocks have led to come first.
		}
		for _, e := range s.releasing[:n] {
			s.finish(e, eventReleased, nil)
		}
		s.releasing = slices.Delete(s.releasing, 0, n)
	}
}

// endRequest withdraws or unlocks a request. The caller holds mu.
func (s *session) endRequest(e *entry) {
	if e.over {
		return
	}
	e.over = true
	s.requestBytes.Add(-int64(e.size()))
	delete(s.waiting, e)
	if e.timer != nil {
		e.timer.Stop()
	}
	if e.held != nil {
		delete(s.holding, e)
		defer e.membership.EndUse()
	}
	e.pending.Cancel()
	if len(s.unsubmitted) > 2*len(s.requests) {
		s.unsubmitted = slices.DeleteFunc(s.unsubmitted, func(e *entry) bool { return e.over })
	}
}

// finish sends a request's last reply, and frees its id. The caller holds mu.
func (s *session) finish(e *entry, event string, why error) {
	s.endRequest(e)
	delete(s.requests, e.id)
	s.bytes -= e.size()
	s.tell(e, event, why)
}
