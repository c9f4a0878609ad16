package liveness

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wire"
)

// A probe makes the daemon's main loop answer, without any traffic on the
// cluster's network. It asks votequorum, the one service that answers during a
// membership change. Where that is missing or held back, a handshake serves.
type probe struct {
	opts  conn.Options
	votes atomic.Pointer[conn.Conn]
}

// run sends on answers each time the daemon is found not to be silent.
func (p *probe) run(ctx context.Context, interval time.Duration, answers chan<- struct{}) {
	defer p.disconnect()
	pause := time.NewTimer(interval)
	for {
		if p.ask(ctx, interval/2) {
			select {
			case answers <- struct{}{}:
			case <-ctx.Done():
			}
		}
		pause.Reset(interval)
		select {
		case <-pause.C:
		case <-ctx.Done():
			return
		}
	}
}

// ask blocks for as long as the daemon is silent. A failure to reach it at all
// does not count as silence. Each connection sees the daemon's death for itself,
// and a lack of descriptors here says nothing about the daemon.
func (p *probe) ask(ctx context.Context, limit time.Duration) bool {
	if c := p.votes.Load(); c == nil || c.Err() != nil {
		p.disconnect()
		if c, err := conn.Dial(ctx, "votequorum", p.opts); err == nil {
			p.votes.Store(c)
			return true
		}
	} else if !c.FlowControl() && askVotes(ctx, c, limit) {
		return true
	}
	// Of the services that are always there, cmap sends nothing unasked. A
	// container may have been given the cpg socket alone.
	err := conn.Ping(ctx, "cmap", p.opts)
	if errors.Is(err, errs.ErrNoListener) {
		err = conn.Ping(ctx, cpgwire.Service, p.opts)
	}
	return ctx.Err() == nil && !errors.Is(err, errs.ErrStalled)
}

// askVotes gives up after limit, since flow control may have begun just
// after the request was written.
func askVotes(ctx context.Context, c *conn.Conn, limit time.Duration) bool {
	const getInfo, size = 0, 24
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := c.Call(ctx, wire.NewMessage(getInfo, size), nil)
	return err == nil
}

func (p *probe) disconnect() {
	if c := p.votes.Swap(nil); c != nil {
		c.Close()
	}
}

// queueHasRoom looks at the flow control of votequorum, which only a full send
// queue turns on.
func (p *probe) queueHasRoom() bool {
	c := p.votes.Load()
	return c != nil && !c.FlowControl() && c.Err() == nil
}
