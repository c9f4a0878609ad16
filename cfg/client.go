package cfg

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/version"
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
func (c *Client) Close() error { return c.c.Close() }

// A versionGate guards the requests that came after corosync 2.4.
type versionGate struct {
	passed atomic.Uint64 // the latest epoch known to have a newer daemon
}

// pass runs ask if that is safe. Its request must have no parameter that the
// daemon could refuse, as that looks the same as a request that it lacks.
func (g *versionGate) pass(ctx context.Context, l *redial.Link, feature, since string, ask func() error) error {
	if g.passed.Load() != uint64(l.Epoch) {
		old, err := version.Is24(ctx, l)
		if err != nil {
			return err
		}
		if old {
			return errs.NotSent(version.Needs(feature, since))
		}
		g.passed.Store(uint64(l.Epoch))
	}
	err := ask()
	if errors.Is(err, ipc.CodeInvalidParam) {
		return version.Needs(feature, since)
	}
	return err
}
