package liveness

import (
	"context"
	"crypto/rand"
	"os"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
)

// roundTrips returns nil once the daemon's ring is known to be current. After a
// stall, one echo can still come from the ring that the node was evicted from.
// A second, sent after the first came back, cannot. Both go through a private
// group.
func roundTrips(ctx context.Context, opts conn.Options) error {
	c, err := conn.Dial(ctx, cpgwire.Service, opts)
	if err != nil {
		return err
	}
	defer c.Close()
	join := cpgwire.Join("go-corosync/probe/"+rand.Text(), uint32(os.Getpid()))
	if err := c.Ask(ctx, join, cpgwire.JoinReply, nil); err != nil {
		return err
	}
	if err := await(ctx, c, cpgwire.MembersEvent); err != nil {
		return err
	}
	for number := range uint64(2) {
		head, body := cpgwire.Marker(number)
		if _, err := c.Call(ctx, head, body); err != nil {
			return err
		}
		if err := await(ctx, c, cpgwire.FragmentEvent); err != nil {
			return err
		}
	}
	// The verdict stands without this, and a ghost in a private group harms nobody.
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_ = c.Ask(ctx, cpgwire.Finalize(), cpgwire.FinalizeReply, nil)
	return nil
}

func await(ctx context.Context, c *conn.Conn, id int32) error {
	for {
		event, err := c.Recv(ctx, "")
		if r := wire.NewReader(event); err != nil || r.ID() == id {
			return err
		}
	}
}
