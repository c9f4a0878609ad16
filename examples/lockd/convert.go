package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// This file serves the requests about a lock that is held.

// holder returns the request of that id, which must be granted. The caller holds mu.
func (s *session) holder(id uint64) (*entry, error) {
	switch e := s.requests[id]; {
	case e == nil:
		return nil, fmt.Errorf("no request has the id %d", id)
	case !s.holding[e]:
		return nil, fmt.Errorf("the request %d does not hold its lock", id)
	case e.converting:
		return nil, errors.New("a conversion of this lock is under way")
	default:
		return e, nil
	}
}

func (s *session) convert(r request) error {
	mode, err := r.mode()
	switch {
	case err != nil:
		return err
	case r.Mode == "" || r.Try:
		return errors.New(`a conversion needs "mode", and takes "timeout_ms" but not "try"`)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.holder(r.ID)
	if err != nil {
		return err
	}
	e.converting = true
	go func() { // It ends with the lock at the latest.
		ctx := context.Background()
		if r.TimeoutMS > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Duration(r.TimeoutMS)*time.Millisecond)
			defer cancel()
		}
		err := e.held.Convert(ctx, mode)
		s.mu.Lock()
		defer s.mu.Unlock()
		switch e.converting = false; {
		case e.over: // The reply to the unlock stands for both.
		case err != nil:
			s.tell(e, eventError, err)
		case !s.holding[e]:
			s.tell(e, eventError, errors.New("the lock is lost"))
		default:
			s.tell(e, eventConverted, nil)
		}
	}()
	return nil
}

func (s *session) setValue(r request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.holder(r.ID)
	if err == nil {
		err = e.held.SetValue(r.Value)
	}
	if err == nil {
		s.tell(e, eventValueSet, nil)
	}
	return err
}
