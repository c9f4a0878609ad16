package liveness

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
)

// checkRing returns nil once the daemon's ring is known to be current. After a
// stall, one echo can still come from the ring that the node was evicted from.
// A second one cannot, if it is sent after the first came back. Both go through
// a private group.
func checkRing(ctx context.Context, opts conn.Options) error {
	c, err := conn.Dial(ctx, cpgwire.Service, opts)
	if err != nil {
		return err
	}
	defer c.Close()
	join := cpgwire.Join("go-corosync/probe/"+rand.Text(), uint32(os.Getpid()))
	if err := c.Ask(ctx, join, cpgwire.JoinReply, nil); err != nil {
		return err
	}
	for number := range uint64(2) {
		if err := RoundTrip(ctx, c, number, "", func([]byte) error { return nil }); err != nil {
			return err
		}
	}
	// The result stands without this, and a ghost in a private group harms nobody.
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_ = c.Ask(ctx, cpgwire.Finalize(), cpgwire.FinalizeReply, nil)
	return nil
}

// RoundTrip sends a marker on a connection that has asked to join a group, and
// waits until it has come back. It passes the events before that to other, and
// names them to [conn.Reader.Recv] as what. The daemon can drop a marker, so it is
// repeated, each time after twice as long.
func RoundTrip(ctx context.Context, c *conn.Conn, number uint64, what string, other func(event []byte) error) error {
	head, body := cpgwire.Marker(number)
	for limit := 2 * time.Second; ; limit *= 2 {
		if _, err := c.Call(ctx, head, body); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		event, err := c.Recv(attempt, what)
		for err == nil && !isMarker(event, number) {
			if err = other(event); err == nil {
				event, err = c.Recv(attempt, what)
			}
		}
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func isMarker(event []byte, number uint64) bool {
	r := wire.NewReader(event)
	if r.ID() != cpgwire.FragmentEvent {
		return false
	}
	n, ok := cpgwire.ReadPiece(&r).Marker()
	return ok && n == number
}
