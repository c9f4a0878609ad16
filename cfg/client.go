package cfg

import (
	"cmp"
	"context"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

const service = "cfg"

// A Client asks questions and gives commands. It connects again when it needs
// to, so a call waits for a daemon that is away. Nothing is cached. Its methods
// are safe for concurrent use.
type Client struct {
	c       *redial.Client
	version versionGate
}

// Open waits for the daemon, and connects to it. The context bounds only that.
// The configuration may be nil.
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	c, err := redial.OpenClient(ctx, service, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{c: c}, nil
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil.
func (c *Client) Close() error { return cmp.Or(c, new(Client)).c.Close() }
