package model

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

const multicastRequest = 2

var cpgRequests = []request{
	0:                {serve: (*Client).join, size: 168, refusable: true},
	1:                {serve: (*Client).leave, size: 160, refusable: true},
	multicastRequest: {serve: (*Client).multicast, size: 40},
	3:                {serve: (*Client).listMembers, size: 152},
	4:                {serve: (*Client).cpgLocalNode},
	5:                {serve: (*Client).openListing, size: 160},
	6:                {serve: (*Client).stepListing, size: 24},
	7:                {serve: (*Client).closeListing, size: 24},
	8:                {serve: (*Client).finalize, refusable: true},
	// 9 to 11 are for zero-copy buffers.
	12: {serve: (*Client).fragment, size: 56, refusable: true},
}

// Where requests and events have these fields.
const (
	requestGroupAt = 16
	requestPIDAt   = 152
	eventGroupAt   = 24
)

type cpgClient struct {
	group        string
	pid          uint32
	joined, left bool // a connection does each once
	joining      bool // the join has not come back through the ring yet
	finalized    bool
	interrupted  bool // the group has changed since the last first fragment
	listings     map[uint64]*listing
}

func (c *Client) self() member { return member{c.d.id, c.cpg.pid} }

func (c *Client) join(r *wire.Reader) {
	const flagsAt, withRing = 160, 1
	d, name, pid := c.d, cpgwire.Name(r, requestGroupAt), r.U32(requestPIDAt)
	taken := slices.ContainsFunc(d.clients, func(other *Client) bool { return other.hasJoined(name) && other.cpg.pid == pid })
	code := ipc.CodeOK
	switch {
	case r.U32(requestGroupAt) > cpgwire.MaxName:
		code = ipc.CodeNameTooLong
	case taken:
		code = ipc.CodeExist
	case slices.Contains(d.groups[name], member{d.id, pid}):
		code = ipc.CodeTryAgain // finalized, and not yet closed
	case c.cpg.left:
		code = ipc.CodeBusy
	case c.cpg.joined:
		code = ipc.CodeExist
	}
	c.status(cpgwire.JoinReply, code)
	if code != ipc.CodeOK {
		return
	}
	c.cpg.group, c.cpg.pid, c.cpg.joined, c.cpg.joining = name, pid, true, true
	wantsRing := r.U32(flagsAt)&withRing != 0
	d.multicast(func() {
		c.cpg.joining = false
		d.deliverChange(name, c.self(), reasonJoin)
		if wantsRing {
			c.event(d.ringEvent())
		}
	})
}

func (c *Client) inGroup() bool { return c.cpg.joined && !c.cpg.left }

// leave removes whichever member the request names, as the real daemon does.
func (c *Client) leave(r *wire.Reader) {
	if !c.inGroup() {
		c.status(cpgwire.LeaveReply, ipc.CodeNotExist)
		return
	}
	if c.cpg.joining {
		c.status(cpgwire.LeaveReply, ipc.CodeBusy)
		return
	}
	c.cpg.left = true
	c.status(cpgwire.LeaveReply, ipc.CodeOK)
	name, leaver := cpgwire.Name(r, requestGroupAt), member{c.d.id, r.U32(requestPIDAt)}
	c.d.multicast(func() { c.d.deliverChange(name, leaver, reasonLeave) })
}

func (c *Client) finalize(*wire.Reader) {
	c.cpg.finalized = true
	c.status(cpgwire.FinalizeReply, ipc.CodeOK)
}

// abandonGroup tells the group of a client that has gone without a leave.
func (c *Client) abandonGroup() {
	if c.inGroup() {
		c.d.multicast(func() { c.d.deliverChange(c.cpg.group, c.self(), reasonProcDown) })
	}
}

func (c *Client) cpgLocalNode(*wire.Reader) {
	const reply = 7
	c.replyNumber(reply, uint32(c.d.id))
}

// payload returns the bytes at off, whose number stands at lengthAt.
func payload(r *wire.Reader, lengthAt, off int) []byte {
	return r.Bytes(off, r.Count(uint64(r.U32(lengthAt)), off, 1))
}

func (c *Client) multicast(r *wire.Reader) {
	const (
		requestLengthAt, requestDataAt  = 32, 40
		lengthAt, nodeAt, pidAt, dataAt = 160, 168, 176, 184
	)
	data := payload(r, requestLengthAt, requestDataAt)
	switch {
	case r.Err() != nil:
		c.malformed(r)
	case !c.inGroup():
		c.d.logf("dropped a message from a client that is in no group")
	case countDown(&c.d.toDrop):
		c.d.logf("dropped a message of %d bytes for group %q, as the test has asked", len(data), c.cpg.group)
	default:
		m := newMessage(cpgwire.MessageEvent, dataAt+len(data))
		m.PutU32(lengthAt, uint32(len(data)))
		m.PutU32(nodeAt, uint32(c.d.id))
		m.PutU32(pidAt, c.cpg.pid)
		copy(m[dataAt:], data)
		c.deliver(m)
	}
}

func (c *Client) fragment(r *wire.Reader) {
	const (
		requestTotalAt, requestLengthAt, requestPartAt, requestDataAt, reply = 32, 40, 48, 56, 18
		totalAt, lengthAt, nodeAt, pidAt, partAt, dataAt                     = 160, 168, 176, 184, 192, 200
	)
	data, part := payload(r, requestLengthAt, requestDataAt), cpgwire.Part(r.U32(requestPartAt))
	if part == cpgwire.First {
		c.cpg.interrupted = false
	}
	switch {
	case r.Err() != nil:
		c.malformed(r)
	case c.cpg.interrupted:
		c.status(reply, ipc.CodeInterrupt)
	case !c.inGroup():
		c.status(reply, ipc.CodeNotExist)
	case part == cpgwire.First && r.U32(requestTotalAt) == cpgwire.MarkerSize && countDown(&c.d.markersToDrop):
		c.status(reply, ipc.CodeOK)
		c.d.logf("dropped a marker for group %q, as the test has asked", c.cpg.group)
	default:
		c.status(reply, ipc.CodeOK)
		m := newMessage(cpgwire.FragmentEvent, dataAt+len(data))
		m.PutU32(totalAt, r.U32(requestTotalAt))
		m.PutU32(lengthAt, uint32(len(data)))
		m.PutU32(nodeAt, uint32(c.d.id))
		m.PutU32(pidAt, c.cpg.pid)
		m.PutU32(partAt, uint32(part))
		copy(m[dataAt:], data)
		c.deliver(m)
	}
}

// deliver sends an event to the client's group, on all nodes of the ring. A daemon
// that knows of no member on the sender's node delivers nothing from there.
func (c *Client) deliver(m wire.Message) {
	cpgwire.PutName(m, eventGroupAt, c.cpg.group)
	c.d.multicast(func() {
		if c.d.cluster.small && len(m) > smallMessage {
			c.d.crashRing(fmt.Sprintf("crashed on a message of %d bytes, which overruns the buffer of a small build", len(m)))
			return
		}
		for _, peer := range c.d.members {
			known := slices.ContainsFunc(peer.groups[c.cpg.group], func(m member) bool { return m.node == c.d.id })
			for _, other := range peer.clients {
				if known && other.listensTo(c.cpg.group) {
					other.event(m)
				}
			}
		}
	})
}

// listensTo reports whether the client is sent a group's events. That is still so
// after a leave, because the real daemon goes on delivering.
func (c *Client) listensTo(group string) bool { return c.hasJoined(group) && !c.cpg.joining }

func (c *Client) hasJoined(group string) bool {
	return c.cpg.joined && !c.cpg.finalized && c.cpg.group == group
}
