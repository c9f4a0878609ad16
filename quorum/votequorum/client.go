package votequorum

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

const (
	service = "votequorum"
	// statusReply answers every request but the one for information.
	statusReply = 0
)

// A Client asks questions and gives commands. It connects again on demand, and
// its methods are safe for concurrent use.
type Client struct {
	c *redial.Client
}

// Open waits for the daemon, and connects. The context bounds only that. A
// daemon without a quorum provider gives [quorum.ErrNoProvider].
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	if err := needProvider(ctx, cfg); err != nil {
		return nil, redial.Wrap(service, "open", err)
	}
	c, err := redial.OpenClient(ctx, service, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{c}, nil
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil. A quorum device stays registered.
func (c *Client) Close() error { return cmp.Or(c, new(Client)).c.Close() }

// needProvider tells a daemon that is not up yet, which it waits for, from one
// that will never listen on votequorum. The quorum service knows, but is silent
// during a membership change, so it is asked only if nothing listens.
func needProvider(ctx context.Context, cfg *ipc.Config) error {
	opts := conn.Options{Small: true}
	if cfg != nil {
		opts.SocketDir, opts.TrustedUIDs = cfg.SocketDir, cfg.TrustedUIDs
	}
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond) // an absence shows at once
	defer cancel()
	if !errors.Is(conn.Ping(brief, service, opts), errs.ErrNoListener) {
		return nil
	}
	q, err := quorum.Open(ctx, cfg)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer q.Close()
	provider, err := q.HasProvider(ctx)
	if err == nil && !provider {
		return quorum.ErrNoProvider
	}
	return errors.Unwrap(err)
}
