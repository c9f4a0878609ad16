package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A Client asks single questions. Each goes to the daemon, and during a membership
// change it waits for the verdict. An answer is only the daemon's belief, and that
// is out of date just after a stall: to act on quorum, use a [Watcher].
//
// A Client connects again on demand. Its methods are safe for concurrent use.
type Client struct {
	c *redial.Client

	reading  wait.Lock // A state comes as events, which only one caller can take.
	modelled ipc.Epoch // the latest epoch in which chooseModel has succeeded
}

// Open waits for the daemon, and connects. The context bounds only that.
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	c, err := redial.OpenClient(ctx, service, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{c: c, reading: wait.NewLock()}, nil
}

// HasProvider reports whether corosync is configured with a quorum provider.
func (c *Client) HasProvider(ctx context.Context) (provider bool, err error) {
	err = c.c.Do(ctx, "has provider", func(l *redial.Link) (err error) {
		provider, err = askProvider(ctx, l)
		return err
	})
	return provider, err
}

// Quorate reports whether the status of [Client.State] is [Quorate].
func (c *Client) Quorate(ctx context.Context) (bool, error) {
	// The daemon's own answer to this question would not do: in the midst of a
	// change, it tells a new connection the status of the ring that is over.
	s, err := c.state(ctx, "quorate")
	return s.Status == Quorate, err
}

// State returns the present status with its ring and members. The status is
// [Unknown] only with an error. Without a quorum provider that is [ErrNoProvider].
func (c *Client) State(ctx context.Context) (State, error) { return c.state(ctx, "state") }

func (c *Client) state(ctx context.Context, op string) (s State, err error) {
	err = c.c.Do(ctx, op, func(l *redial.Link) error {
		w := l.NewWait(l.Context())
		if err := c.reading.Acquire(ctx, &w, "an earlier question to be answered"); err != nil {
			return errs.NotSent(err)
		}
		defer c.reading.Release()
		err := c.prepare(ctx, l)
		if err == nil {
			s, err = awaitVerdict(ctx, l, &w)
		}
		return err
	})
	return s, err
}

// prepare readies a link for askState. The caller holds reading.
func (c *Client) prepare(ctx context.Context, l *redial.Link) error {
	if err := needProvider(ctx, l); err != nil || c.modelled == l.Epoch {
		return err
	}
	// A client's link discards events, but this service sends only those asked for.
	l.Listen(nil)
	if err := chooseModel(ctx, l); err != nil {
		return err
	}
	c.modelled = l.Epoch
	return nil
}

// awaitVerdict asks until the latest ring has one. The daemon holds back only the
// requests of connections that are older than the change.
func awaitVerdict(ctx context.Context, l *redial.Link, w *wait.Wait) (State, error) {
	s, err := askState(ctx, l)
	for err == nil && s.Status == Unknown {
		if err = w.Pause(ctx, "the end of a membership change"); err == nil {
			s, err = askState(ctx, l)
		}
		if err != nil && errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), ErrNoVerdict)
		}
	}
	return s, err
}

// askState returns the zero State while a ring awaits its verdict.
func askState(ctx context.Context, l *redial.Link) (State, error) {
	if err := track(ctx, l, presentState); err != nil {
		return State{}, err
	}
	// The notices for cancelled calls come first, and ours have the last word.
	t := tracker{provider: true}
	err := l.ReadEvents(conn.AllWaiting, func(msg []byte) error {
		n, err := decodeNotice(msg)
		t.take(n)
		return err
	})
	s, _ := t.next()
	if err != nil || s.Status == Unknown || t.pending != nil {
		return State{}, err
	}
	s.Epoch = l.Epoch
	return s, nil
}

func needProvider(ctx context.Context, l *redial.Link) error {
	provider, err := askProvider(ctx, l)
	if err == nil && !provider {
		return ErrNoProvider
	}
	return err
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil.
func (c *Client) Close() error { return cmp.Or(c, new(Client)).c.Close() }
