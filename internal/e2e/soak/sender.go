package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

// meanPause is the mean time between a sender's calls.
const meanPause = 150 * time.Millisecond

// A route is a [cpg.Group] or a [cpg.Session].
type route interface {
	Send(ctx context.Context, data []byte) error
	SendBatch(ctx context.Context, batch [][]byte) (int, error)
	SendConfirmed(ctx context.Context, data []byte) error
	Flush(ctx context.Context) error
}

// A sender is one goroutine that sends in all the ways there are.
type sender struct {
	*runner
	client *Client
	group  *cpg.Group
	rand   *rand.Rand
	last   ID
	// pinned is kept for a while after its epoch has ended, as old work would.
	pinned *cpg.Session
}

func (s *sender) run(ctx context.Context) {
	s.pinned = s.group.Session()
	for faults.Pause(ctx, time.Duration(s.rand.ExpFloat64()*float64(meanPause))) {
		s.call(ctx)
	}
}

func (s *sender) call(ctx context.Context) {
	// Some calls are cut short, and some outlast a fault.
	timeouts := []time.Duration{time.Millisecond, 300 * time.Millisecond, 2 * time.Second, 10 * time.Second}
	ctx, cancel := context.WithTimeout(ctx, timeouts[s.rand.IntN(len(timeouts))])
	defer cancel()

	if s.rand.IntN(10) == 0 {
		s.pinned = s.group.Session()
	}
	var via route = s.group
	epoch := func() ipc.Epoch { return s.group.Session().Epoch() }
	if s.rand.IntN(3) == 0 {
		via, epoch = s.pinned, s.pinned.Epoch
	}

	send := Send{Client: s.client, At: time.Now(), Result: Accepted, First: epoch()}
	var batch [][]byte
	var n int
	var err error
	switch way := s.rand.IntN(20); {
	case way == 0:
		err = via.Flush(ctx)
		s.noteLosses(s.client, err)
		return
	case way < 3:
		batch, send.Waited, send.Result = s.compose(1), true, Confirmed
		err = via.SendConfirmed(ctx, batch[0])
	case way < 8:
		batch = s.compose(2 + s.rand.IntN(6))
		n, err = via.SendBatch(ctx, batch)
	default:
		batch = s.compose(1)
		err = via.Send(ctx, batch[0])
	}
	send.Last = epoch()
	s.noteLosses(s.client, err)
	s.note(send, batch, n, err)
}

func (s *sender) compose(n int) (batch [][]byte) {
	for range n {
		s.last.Seq++
		batch = append(batch, payload(s.last, drawSize(s.rand)))
	}
	return batch
}

// note records a call that has failed with err, if at all, after n messages.
func (s *sender) note(call Send, batch [][]byte, n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, data := range batch {
		send := call
		send.Size, send.Fragmented = len(data), len(data) > maxSingle
		switch notSent, unconfirmed := errors.Is(err, ipc.ErrNotSent), errors.Is(err, ipc.ErrUnconfirmed); {
		case err == nil, i < n:
		case notSent && !unconfirmed:
			send.Result = NotSent
		case unconfirmed && !notSent && call.Waited:
			send.Result = Unconfirmed
		default:
			s.Fail(fmt.Errorf("%v: a send's error does not tell the message's fate: %w", s.client, err))
		}
		s.history.Sends[identify(data)] = &send
	}
}
