package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var cfgRequests = []request{
	0: {serve: (*Client).linkStatus, refusable: true},
	// 1 enables a faulty ring again, in 2.4 only.
	2:  {serve: (*Client).killNode, size: 288, refusable: true},
	3:  {serve: (*Client).tryShutdown, size: 24, refusable: true},
	4:  {serve: (*Client).answerShutdown, size: 24, refusable: true},
	5:  {serve: (*Client).nodeAddrs, size: 24},
	6:  {serve: (*Client).cfgLocalNode},
	7:  {serve: (*Client).reload, refusable: true},
	8:  {serve: (*Client).reopenLogs, since: V303},
	9:  {serve: (*Client).nodeStatus, size: 32, since: V312},
	10: {serve: (*Client).trackShutdown, size: 24, since: V312, refusable: true},
	11: {serve: (*Client).untrackShutdown, since: V312, refusable: true},
}

// requestNodeAt is where cfg's requests name a node.
const requestNodeAt = 16

func (c *Client) cfgLocalNode(*wire.Reader) {
	const reply = 12
	c.replyNumber(reply, uint32(c.d.id))
}

// reopenLogs has no file to open, like a real daemon that logs to stderr.
func (c *Client) reopenLogs(*wire.Reader) {
	const reply = 15
	c.status(reply, ipc.CodeOK)
}

func (c *Client) reload(*wire.Reader) { c.d.multicast(c.reloadRing) }

// reloadRing has all members reload, and only then answers the client.
func (c *Client) reloadRing() {
	reply := int32(14)
	if c.d.version == V24 {
		reply = 15
	}
	var own ipc.Code
	var reloaded []*daemon
	for _, peer := range c.d.members {
		code := peer.reload()
		if code == ipc.CodeOK {
			reloaded = append(reloaded, peer)
		}
		if peer == c.d {
			own = code
		}
	}
	for _, peer := range reloaded {
		peer.rereadVotes()
	}
	c.status(reply, own)
}

func (c *Client) killNode(r *wire.Reader) {
	const reasonAt, reasonSize, reply = 26, 256, 8
	id, why := ipc.NodeID(r.U32(requestNodeAt)), r.String(reasonAt, reasonSize)
	if !slices.Contains(ids(c.d.members), id) && c.d.version >= V312 {
		c.status(reply, ipc.CodeNotExist)
		return
	}
	c.status(reply, ipc.CodeOK)
	c.d.multicast(func() {
		if target := slices.Index(ids(c.d.members), id); target >= 0 {
			c.d.members[target].end(Crash, fmt.Sprintf("killed by node %d: %s", c.d.id, why))
		}
	})
}

func (c *Client) nodeAddrs(r *wire.Reader) {
	const reply, familyAt, countAt, slotsAt, slotSize, inet, inet6 = 11, 24, 28, 32, 16, 2, 10
	n := c.d.config.node(cmp.Or(ipc.NodeID(r.U32(requestNodeAt)), c.d.id))
	if n == nil {
		c.status(reply, ipc.CodeNotExist)
		return
	}
	m := newMessage(reply, slotsAt+slotSize*len(n.links))
	if m.PutU32(familyAt, inet6); n.links[0].addr.Is4() {
		m.PutU32(familyAt, inet)
	}
	m.PutU32(countAt, uint32(len(n.links)))
	for i, l := range n.links {
		copy(m[slotsAt+i*slotSize:], l.addr.AsSlice())
	}
	c.reply(m)
}

func (c *Client) linkStatus(*wire.Reader) {
	const reply, size, countAt, namesAt, nameSize, statusesAt, statusSize = 0, 10272, 24, 32, 128, 2080, 512
	d, m := c.d, newMessage(reply, size)
	links := d.config.node(d.id).links
	m.PutU32(countAt, uint32(len(links)))
	for i, l := range links {
		name, status := fmt.Sprintf("%d %v", l.number, l.addr), d.peerStates(l.number)
		if d.version == V24 {
			name, status = l.addr.String(), fmt.Sprintf("ring %d active with no faults", l.number)
		}
		m.PutString(namesAt+i*nameSize, name)
		m.PutString(statusesAt+i*statusSize, status[:min(len(status), statusSize-1)])
	}
	c.reply(m)
}

// peerStates returns knet's character for each configured node.
func (d *daemon) peerStates(link int) string {
	const enabled, connected = '1', '3'
	local, missing := byte('n'), byte('d')
	if d.version <= V303 {
		// The local node is listed like any other, with its loopback as link 0.
		if missing = 'n'; link == 0 {
			local = connected
		}
	}
	var states []byte
	byID := func(a, b configuredNode) int { return cmp.Compare(a.id, b.id) }
	for _, n := range slices.SortedFunc(slices.Values(d.config.nodes), byID) {
		switch {
		case n.id == d.id:
			states = append(states, local)
		case !slices.ContainsFunc(n.links, func(l configuredLink) bool { return l.number == link }):
			states = append(states, missing)
		case d.cluster.linked(d.Node, d.cluster.find(n.id), link):
			states = append(states, connected)
		default:
			states = append(states, enabled)
		}
	}
	return string(states)
}

func (c *Client) nodeStatus(r *wire.Reader) {
	const (
		requestVersionAt, reply, size                          = 24, 16, 4200
		versionAt, nodeAt, reachableAt, linksAt, linkSize      = 24, 28, 32, 40, 520
		enabledAt, connectedAt, mtuAt, sourceAt, destinationAt = 0, 1, 4, 8, 264
		loopbackMTU, ethernetMTU                               = 65535, 1397
	)
	d := c.d
	own, n := d.config.node(d.id), d.config.node(ipc.NodeID(r.U32(requestNodeAt)))
	switch {
	case n == nil:
		c.status(reply, ipc.CodeFailedOperation)
		return
	case r.U32(requestVersionAt) != 1:
		c.status(reply, ipc.CodeNotSupported)
		return
	}
	m, peer := newMessage(reply, size), d.cluster.find(n.id)
	m.PutU32(versionAt, 1)
	m.PutU32(nodeAt, uint32(n.id))
	m[reachableAt] = byte(bit(d.cluster.reaches(d.Node, peer)))
	links, mtu := n.links, uint32(ethernetMTU)
	if n == own {
		links, mtu = links[:1], loopbackMTU
	}
	for i, l := range links[:min(len(links), len(own.links))] {
		slot := l.number
		if d.version == V312 { // which leaves no gaps
			slot = i
		}
		link := m[linksAt+slot*linkSize:]
		link[enabledAt], link[connectedAt] = 1, byte(bit(d.cluster.linked(d.Node, peer, l.number)))
		link.PutU32(mtuAt, mtu)
		link.PutString(sourceAt, own.links[i].addr.String())
		link.PutString(destinationAt, l.addr.String())
	}
	c.reply(m)
}
