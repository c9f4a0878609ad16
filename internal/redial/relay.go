package redial

import (
	"context"

	"github.com/go-corosync/corosync/ipc"
)

// A Relay is the queue of a stream that has no connection of its own, and is
// fed from other streams.
type Relay[E any] struct{ *Queue[E] }

// NewRelay returns an empty Relay with the bound that cfg sets.
func NewRelay[E any](cfg *ipc.Config) (Relay[E], error) {
	c, err := resolve(cfg)
	return Relay[E]{newQueue[E](c.MaxQueueBytes)}, err
}

// AwaitDemand returns once all that is queued now has been taken and a taker
// has asked for more, or when ctx ends.
func (r Relay[E]) AwaitDemand(ctx context.Context) { r.awaitDemand(ctx) }

// End gives the error that follows the last event.
func (r Relay[E]) End(err error) { r.end(err) }
