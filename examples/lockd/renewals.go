package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// This file passes the lease on to clients, so that they can stop while the daemon is frozen.

const (
	// renewalCheck is how often the daemon looks for a renewal while any client wants them.
	renewalCheck = 100 * time.Millisecond
	// killMargin is how long lockd run waits beyond the lease for a renewal that is on its
	// way. It is half of the time that the other nodes leave a holder to stop.
	killMargin = time.Second
)

// renewals are the sessions that have asked for them.
type renewals struct {
	mu      sync.Mutex
	ids     map[*session]uint64
	running bool
}

func (r *renewals) remove(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.ids, s)
}

// lease returns the lease's end in milliseconds since the boot, or 0, and how often it has moved.
func (srv *server) lease() (expiryMS int64, renewals uint64) {
	ms := srv.member.Current()
	if ms == nil {
		return 0, 0
	}
	now, stats := child.BootTime(), ms.Stats() // In this order, a pause makes the result earlier.
	if stats.Expiry.IsZero() {
		return 0, stats.Renewals
	}
	return (now + time.Until(stats.Expiry)).Milliseconds(), stats.Renewals
}

func (s *session) subscribe(id uint64) error {
	if s.overLimit {
		return s.errFull
	}
	r := &s.renewals
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.running {
		r.running, r.ids = true, map[*session]uint64{}
		go s.passRenewals()
	}
	r.ids[s] = id
	expiry, _ := s.lease()
	s.out.send(reply{ID: id, Event: eventRenewed, ExpiryMS: expiry})
	return nil
}

// passRenewals runs until no session wants them.
func (srv *server) passRenewals() {
	r := &srv.renewals
	for last, running := uint64(0), true; running; {
		time.Sleep(renewalCheck)
		r.mu.Lock()
		if expiry, count := srv.lease(); expiry != 0 && count != last {
			last = count
			for s, id := range r.ids {
				if !s.out.full() {
					s.out.send(reply{ID: id, Event: eventRenewed, ExpiryMS: expiry})
				}
			}
		}
		running = len(r.ids) > 0
		r.running = running
		r.mu.Unlock()
	}
}

// followLease asks for the renewals on a connection of their own. The command's supervisor
// reads that, so it goes on while this program is suspended.
func followLease(ctx context.Context, path string) (*child.Lease, error) {
	c, err := dial(ctx, path, 0)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	first, err := c.ask(ctx, request{Op: opRenewals, ID: 1}, eventRenewed, answerSlack)
	expiry := time.Duration(first.ExpiryMS) * time.Millisecond
	switch {
	case first.Event == eventError:
		return nil, fmt.Errorf("lockd serve is full, or older than this program: %w", err)
	case err != nil:
		return nil, err
	case expiry <= child.BootTime():
		return nil, errors.New("it has run out")
	}
	file, err := c.file()
	return &child.Lease{Renewals: file, Expiry: expiry, Margin: killMargin}, err
}
