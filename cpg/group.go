package cpg

import (
	"cmp"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/redial"
)

// The limits of a group, which are corosync's own.
const (
	// MaxNameBytes is the length of the longest group name, which is 128.
	MaxNameBytes = cpgwire.MaxName
	// MaxMembers is the size of the largest safe group. Nothing refuses more
	// members, but they can crash the daemon and libcpg programs.
	MaxMembers = 128
)

// DefaultMaxMessageBytes is what a [Config.MaxMessageBytes] of zero stands for.
const DefaultMaxMessageBytes = 64 << 20

// A Group is this process's membership of one group. Its methods are safe for
// concurrent use, but events keep their order only for a single reader.
type Group struct {
	name        string
	sendOnly    bool
	maxMessage  int
	reservation reservation

	stream  *redial.Stream[item]
	session atomic.Pointer[Session] // the one that sends go to
	latest  atomic.Pointer[Session] // the newest, whose Connected may not have been taken
	leaving atomic.Bool
	losses  *losslog.Log
	stats   counters
}

func wrap(op string, err error) error { return redial.Wrap(cpgwire.Service, op, err) }

// Done returns a channel that is closed when the group has ended for good, and its
// name can be joined again. It does not wait for queued events to be taken. A group
// with a stream also learns of the end from [Group.Next], behind its last events.
func (g *Group) Done() <-chan struct{} { return g.stream.Done() }

// Err returns nil until Done is closed, and then the reason for the end.
func (g *Group) Err() error { return g.stream.Err() }

// Session returns the session of the last [Connected] event taken, or at first
// the one that Join made. For a SendOnly group it is the latest.
func (g *Group) Session() *Session { return cmp.Or(g.session.Load(), zeroSession) }

var zeroSession = new(Session)

// Self returns this process as the members see it.
func (g *Group) Self() Member { return g.Session().self }
