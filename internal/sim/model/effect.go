package model

import "time"

// An EffectKind says what the owner of a [Cluster] has to do.
type EffectKind int

// The kinds of effect.
const (
	Reply    EffectKind = iota // send Message to Client as a reply
	Event                      // send Message to Client as an event
	Crash                      // Node's daemon is gone, and has left its files behind
	Exit                       // Node's daemon has shut down in good order
	SetTimer                   // call Node's TimerExpired in After, in place of any earlier timer
)

// An Effect is one thing that a daemon does to the world outside the model.
type Effect struct {
	Kind    EffectKind
	Client  *Client
	Message []byte // shared between effects, so read-only
	Node    *Node
	After   time.Duration
}

func (c *Cluster) emit(e Effect) { c.effects = append(c.effects, e) }

// TakeEffects returns the effects since the last call, in order.
func (c *Cluster) TakeEffects() []Effect {
	effects := c.effects
	c.effects = nil
	return effects
}
