package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// A Kind tells what a call asks for.
type Kind int

// The kinds are named for the methods of replica.Replica.
const (
	Apply Kind = iota
	Barrier
	WaitVoter
	AddVoter
	RemoveVoter
	Bootstrap
)

// A Call is one request of the program.
type Call struct {
	Kind Kind
	// Command belongs to the Core until the call is finished.
	Command []byte
	Node    ipc.NodeID

	// Result and Err are set when the call is finished.
	Result []byte
	Err    error
	// Done is not used by the Core. Its owner closes it to wake the caller.
	Done chan struct{}

	// sent is true if the call may have had its effect.
	sent, finished bool
	// index is what a barrier waits to be applied.
	index uint64
}

// calls holds each unfinished call in exactly one place. A cancelled call stays there
// until it is next looked at.
type calls struct {
	// queued calls go into the next batch.
	queued []*Call
	// batches await their results, in the order of their numbers.
	batches   []*batch
	lastBatch uint64
	// gathering is true from an answer until Gathered.
	gathering bool
	reads     reads
	// changing calls wait for the roster.
	changing []*Call
	// cancelled counts the calls that were cancelled since the lists were last cleared of them.
	cancelled int
}

func isFinished(call *Call) bool { return call.finished }

// Start begins a call.
func (c *Core) Start(call *Call) {
	switch call.Kind {
	case Apply:
		c.calls.queued = append(c.calls.queued, call)
	case Barrier:
		c.calls.reads.waiting = append(c.calls.reads.waiting, call)
	default:
		c.calls.changing = append(c.calls.changing, call)
		c.reviewChanges()
		c.wake()
	}
}

// Cancel finishes a call with an error, unless it is finished already.
func (c *Core) Cancel(call *Call, cause error) {
	if call.finished {
		return
	}
	c.abort(call, fmt.Errorf("%s: %w", c.obstacle(call), cause))
	// This keeps the lists short while nothing is sent, as during an outage.
	if c.calls.cancelled++; c.calls.cancelled > (len(c.calls.queued)+len(c.calls.reads.waiting))/2 {
		c.calls.cancelled = 0
		c.calls.queued = slices.DeleteFunc(c.calls.queued, isFinished)
		c.calls.reads.waiting = slices.DeleteFunc(c.calls.reads.waiting, isFinished)
	}
	if call.Kind != Apply && call.Kind != Barrier {
		c.reviewChanges()
	}
}

func (c *Core) abort(call *Call, err error) {
	switch {
	case call.Kind == Barrier || call.Kind == WaitVoter || call.Kind == Bootstrap:
	case call.Kind == RemoveVoter && call.Node == c.cfg.Node && errors.Is(err, errNodeRemoved) && call.sent:
		err = nil
	case call.sent:
		err = fmt.Errorf("%w: %w", ipc.ErrUnconfirmed, err)
	default:
		err = fmt.Errorf("%w: %w", ipc.ErrNotSent, err)
	}
	c.finish(call, nil, err)
}

func (c *Core) finish(call *Call, result []byte, err error) {
	if !call.finished {
		call.finished, call.Command, call.Result, call.Err = true, nil, result, err
		c.out.Finished = append(c.out.Finished, call)
	}
}

func (c *Core) abortCalls() {
	r := c.calls.reads
	all := slices.Concat(c.calls.queued, c.calls.changing, r.waiting, r.asked, r.confirmed)
	for _, b := range c.calls.batches {
		all = append(all, b.calls...)
	}
	for _, call := range all {
		c.abort(call, c.err)
	}
	c.calls = calls{}
}

// sendCalls gives Raft what is due, and reports whether there was anything.
func (c *Core) sendCalls() bool {
	if !c.settled() || !c.network.connected || c.dispute() != nil {
		return false
	}
	proposed, asked := c.sendBatches(), c.sendRead()
	return proposed || asked
}

// An attempt is the last try to get a request to the leader.
type attempt struct {
	// term is that of the leader, or zero before the first try.
	term uint64
	// ticks is the time until the next try, unless the leader changes.
	ticks int
}

func (c *Core) due(a attempt) bool { return a.term != c.log.state.Term || a.ticks <= 0 }

func (c *Core) attempts(visit func(*attempt)) {
	visit(&c.calls.reads.attempt)
	for _, b := range c.calls.batches {
		if !b.appended {
			visit(&b.attempt)
		}
	}
}

func (c *Core) tickCalls() { c.attempts(func(a *attempt) { a.ticks-- }) }

func (c *Core) hastenCalls() { c.attempts(func(a *attempt) { a.ticks = min(a.ticks, 1) }) }

// outcome reports whether the roster lets a call for a change finish, and with what.
func (c *Core) outcome(call *Call) (reached bool, err error) {
	r := c.roster
	voter := r.On(call.Node, format.Voter)
	switch {
	case r.Joint(), len(r.Members) == 0:
		return false, nil
	case call.Kind == WaitVoter, call.Kind == Bootstrap, call.Kind == AddVoter && call.Node == c.cfg.Node:
		// A replica that is no member yet has an old roster, in which its node may have a vote.
		return c.votes(), nil
	case call.Kind == AddVoter:
		return voter.Votes(), nil
	case voter.Votes() && len(r.IDs(format.Voter)) == 1:
		return true, fmt.Errorf("%w: %w: node %d is the only voter", ipc.ErrNotSent, ipc.ErrInvalid, call.Node)
	default:
		return r.On(call.Node, format.Voter|format.Learner).Roles == 0, nil
	}
}

// reviewChanges puts the calls whose change has come about into a batch. Its commit
// shows that the roster here is current, and that a majority knows it.
func (c *Core) reviewChanges() {
	c.calls.changing = slices.DeleteFunc(c.calls.changing, func(call *Call) bool {
		c.network.helloDue, c.changes.due = true, true
		if call.Kind == Bootstrap {
			if err := c.bootstrapError(); err != nil {
				c.finish(call, nil, err)
				return true
			}
		}
		reached, _ := c.outcome(call)
		if reached {
			c.calls.queued = append(c.calls.queued, call)
		}
		return reached || call.finished
	})
}

// wantedChanges returns what the leader is to be asked for, which then counts as sent.
func (c *Core) wantedChanges() (add, remove []ipc.NodeID) {
	for _, call := range c.calls.changing {
		call.sent = true
		switch call.Kind {
		case AddVoter:
			add = append(add, call.Node)
		case RemoveVoter:
			remove = append(remove, call.Node)
		}
	}
	return add, remove
}
