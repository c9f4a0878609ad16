package model

import (
	"maps"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func (c *Client) listMembers(r *wire.Reader) {
	const reply, countAt, listAt = 3, 24, 32
	members := c.d.groups[cpgwire.Name(r, requestGroupAt)]
	room := max(384, len(members))
	if c.d.cluster.small {
		room = smallMembers
	}
	if len(members) > room {
		c.d.end(Crash, "crashed on a request for more members than its reply holds")
		return
	}
	m := newMessage(reply, listAt+room*addressSize)
	m.PutU32(countAt, uint32(len(members)))
	putMembers(m, listAt, members, noReason)
	c.reply(m)
}

// A listing is an iterator over a snapshot of the groups.
type listing struct {
	entries []listed
	next    int
}

type listed struct {
	group string
	member
}

func (c *Client) openListing(r *wire.Reader) {
	const typeAt, namesOnly, oneGroup, reply = 152, 1, 2, 9
	kind, l := r.U32(typeAt), new(listing)
	for _, name := range slices.Sorted(maps.Keys(c.d.groups)) {
		switch {
		case kind == namesOnly:
			l.entries = append(l.entries, listed{group: name})
		case kind != oneGroup || name == cpgwire.Name(r, requestGroupAt):
			for _, m := range c.d.groups[name] {
				l.entries = append(l.entries, listed{name, m})
			}
		}
	}
	if c.cpg.listings == nil {
		c.cpg.listings = map[uint64]*listing{}
	}
	handle := c.newHandle()
	c.cpg.listings[handle] = l
	c.replyHandle(reply, handle)
}

func (c *Client) stepListing(r *wire.Reader) {
	const reply, size, groupAt, nodeAt, pidAt = 10, 168, 24, 160, 164
	switch l := c.cpg.listings[r.U64(handleAt)]; {
	case l == nil:
		c.status(reply, ipc.CodeLibrary)
	case l.next == len(l.entries):
		l.next = 0
		c.status(reply, ipc.CodeNoSections)
	default:
		entry, m := l.entries[l.next], newMessage(reply, size)
		l.next++
		cpgwire.PutName(m, groupAt, entry.group)
		m.PutU32(nodeAt, uint32(entry.node))
		m.PutU32(pidAt, entry.pid)
		c.reply(m)
	}
}

func (c *Client) closeListing(r *wire.Reader) {
	const reply = 11
	code := ipc.CodeOK
	if c.cpg.listings[r.U64(handleAt)] == nil {
		code = ipc.CodeLibrary
	}
	delete(c.cpg.listings, r.U64(handleAt))
	c.status(reply, code)
}
