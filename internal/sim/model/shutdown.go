package model

import (
	"time"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

const (
	shutdownRegardless = 1
	shutdownImmediate  = 2

	shutdownReply = 9
)

type cfgClient struct{ tracking bool }

// A shutdownVote is a request to shut down that waits for answers. Like the
// real daemon, it counts answers, and does not match them to those asked.
type shutdownVote struct {
	requester *Client
	mode      uint32
	asked     int
	counts    map[bool]int     // by answer
	answers   map[*Client]bool // the latest of each
	overdue   bool
}

func (c *Client) tryShutdown(r *wire.Reader) {
	const modeAt, defaultTimeout = 16, 5000
	d, mode := c.d, r.U32(modeAt)
	switch {
	case mode == shutdownImmediate:
		c.shutDown()
		return
	case d.shutdown != nil:
		c.status(shutdownReply, ipc.CodeExist)
		return
	}
	d.shutdown = &shutdownVote{requester: c, mode: mode, counts: map[bool]int{}, answers: map[*Client]bool{}}
	for other := range d.clientsOf(CFG) {
		if other.cfg.tracking {
			d.shutdown.ask(other)
		}
	}
	timeout := time.Duration(d.number("cfg.shutdown_timeout", defaultTimeout)) * time.Millisecond
	d.cluster.emit(Effect{Kind: SetTimer, Node: d.Node, After: timeout})
	d.decideShutdown()
}

func (v *shutdownVote) ask(c *Client) {
	const event, size, modeAt = 10, 32, 24
	if c != v.requester {
		v.asked++
		m := newMessage(event, size)
		m.PutU32(modeAt, v.mode)
		c.event(m)
	}
}

func (c *Client) answerShutdown(r *wire.Reader) {
	const answerAt, reply = 16, 13
	v, yes := c.d.shutdown, r.U32(answerAt) != 0
	if v == nil {
		c.status(reply, ipc.CodeAccess)
		return
	}
	v.counts[yes]++
	v.answers[c] = yes
	c.status(reply, ipc.CodeOK)
	c.d.decideShutdown()
}

func (c *Client) trackShutdown(*wire.Reader) {
	const reply = 2
	if v := c.d.shutdown; v != nil && !c.cfg.tracking {
		v.ask(c)
	}
	c.cfg.tracking = true
	c.status(reply, ipc.CodeOK)
}

func (c *Client) untrackShutdown(*wire.Reader) {
	const reply = 3
	if c.d.version > V312 { // 3.1.1 and 3.1.2 forget to answer
		c.status(reply, ipc.CodeOK)
	}
	c.abandonShutdown()
}

// abandonShutdown withdraws the client's request, or turns its answer into yes.
func (c *Client) abandonShutdown() {
	v, wasTracking := c.d.shutdown, c.cfg.tracking
	c.cfg.tracking = false
	switch {
	case v == nil:
	case v.requester == c:
		c.d.shutdown = nil
	case wasTracking:
		if answer, ok := v.answers[c]; ok {
			v.counts[answer]--
			delete(v.answers, c)
		}
		v.counts[true]++
		c.d.decideShutdown()
	}
}

// TimerExpired tells the daemon that the time of its last [SetTimer] has come. A
// stopped one acts on that when it is continued.
func (n *Node) TimerExpired() {
	if v := n.daemon.shutdown; v != nil {
		n.logf("the time for answers is up")
		v.overdue = true
	}
	if n.Scheduled() {
		n.daemon.decideShutdown()
	}
}

// decideShutdown ends the vote if all have answered, or their time is up.
func (d *daemon) decideShutdown() {
	v := d.shutdown
	if v == nil || !v.overdue && v.counts[true]+v.counts[false] < v.asked {
		return
	}
	d.shutdown = nil
	if v.counts[true] >= v.asked || v.mode == shutdownRegardless {
		v.requester.shutDown()
	} else {
		v.requester.status(shutdownReply, ipc.CodeBusy)
	}
}

func (c *Client) shutDown() {
	c.status(shutdownReply, ipc.CodeOK)
	c.d.exit("shut down at a client's request")
}
