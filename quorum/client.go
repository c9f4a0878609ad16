package quorum

import (
	"context"
	"math"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// A Client asks single questions. Each goes to the daemon, which holds it back
// during a membership change. An answer is only the daemon's belief, and that
// is out of date just after a stall: to act on quorum, use a [Watcher].
//
// A Client connects again on demand. Its methods are safe for concurrent use.
type Client struct {
	c       *redial.Client
	reading conn.Lock // a state comes as events, which only one caller can take
}

// Open waits for the daemon, and connects. The context bounds only that.
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	c, err := redial.OpenClient(ctx, service, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{c: c, reading: conn.NewLock()}, nil
}

// HasProvider reports whether corosync is configured with a quorum provider.
func (c *Client) HasProvider(ctx context.Context) (provider bool, err error) {
	err = c.c.Do(ctx, "has provider", func(l *redial.Link) (err error) {
		provider, err = askProvider(ctx, l)
		return err
	})
	return provider, err
}

// Quorate reports whether this node is quorate. Without a quorum provider it
// fails with [ErrNoProvider].
func (c *Client) Quorate(ctx context.Context) (bool, error) {
	var s Status
	err := c.c.Do(ctx, "quorate", func(l *redial.Link) (err error) {
		if err = needProvider(ctx, l); err == nil {
			s, err = askStatus(ctx, l)
		}
		return err
	})
	return err == nil && s == Quorate, err
}

// State returns the present status with its ring and members. The status is
// [Unknown] only with an error. Without a quorum provider that is [ErrNoProvider].
func (c *Client) State(ctx context.Context) (s State, err error) {
	err = c.c.Do(ctx, "state", func(l *redial.Link) (err error) {
		w := l.NewWait(l.Context())
		if err := c.reading.Acquire(ctx, &w, "an earlier question to be answered"); err != nil {
			return err
		}
		defer c.reading.Release()
		s, err = askState(ctx, l)
		return err
	})
	return s, err
}

func askState(ctx context.Context, l *redial.Link) (State, error) {
	if err := needProvider(ctx, l); err != nil {
		return State{}, err
	}
	// A client's link discards events, but this service sends only those asked for.
	l.Listen(func() bool { return false })
	if err := track(ctx, l, presentState); err != nil {
		return State{}, err
	}
	// The notices for cancelled calls come first, and ours have the last word.
	t := tracker{provider: true}
	_, err := l.ReadEvents(math.MaxInt, func(msg []byte) error {
		n, err := decodeNotice(msg)
		t.take(n)
		return err
	})
	if err != nil {
		return State{}, err
	}
	s, _ := t.next()
	if s.Status == Unknown || t.pending != nil {
		return State{}, ErrNoVerdict
	}
	s.Epoch = l.Epoch
	return s, nil
}

func needProvider(ctx context.Context, l asker) error {
	provider, err := askProvider(ctx, l)
	if err == nil && !provider {
		return ErrNoProvider
	}
	return err
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil.
func (c *Client) Close() error {
	c.c.Close()
	return nil
}
