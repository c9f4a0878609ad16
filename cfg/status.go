package cfg

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// NodeStatus is how the local node is connected to one node.
type NodeStatus struct {
	Node ipc.NodeID
	// Reachable is set if the node can be reached over some link.
	Reachable bool
	// Remote and External are knet's flags for a node that is reached through
	// another one, and for one whose links are managed outside knet.
	Remote, External bool
	// OnWire is all zero unless the daemon was built with knet 2.
	OnWire OnWire
	// Links has the node's links, in ascending order of their numbers. With
	// knet, the local node has only a loopback, as link 0.
	Links []NodeLink
}

// OnWire holds the versions of knet's protocol that a node knows, and the one in use.
type OnWire struct {
	Min, Max, Current int
}

// A NodeLink is one link from the local node to another.
type NodeLink struct {
	// Number is the N of ringN_addr in corosync.conf.
	Number int
	LinkState
	// MTU is the size of the largest packet, in bytes.
	MTU int
	// Local and Remote are the addresses at the two ends. Only knet gives Local.
	Local, Remote netip.Addr
}

// NodeStatus returns the state of the links to a configured node. Node 0 is the
// local node. For an unknown node the error wraps [ipc.CodeNotExist]. It needs
// corosync 3.1.1; [Client.Links] works with all versions.
func (c *Client) NodeStatus(ctx context.Context, node ipc.NodeID) (status NodeStatus, err error) {
	err = c.c.Do(ctx, fmt.Sprintf("status of node %d", node), func(l *redial.Link) (err error) {
		status, err = c.nodeStatus(ctx, l, node)
		if err != nil || !status.isKnet() {
			return err
		}
		own, err := askLinks(ctx, l)
		renumber(status.Links, own)
		return err
	})
	if err != nil {
		return NodeStatus{}, err
	}
	return status, nil
}

func (s NodeStatus) isKnet() bool {
	return slices.ContainsFunc(s.Links, func(link NodeLink) bool { return link.Local.IsValid() })
}

// renumber gives each link the number of the local node's link that has its local
// address. Corosync 3.1.1 to 3.1.4 reports a node's links in order but without gaps,
// so that links 0 and 2 look like 0 and 1. Numbers that are right stay as they are.
func renumber(links []NodeLink, own []Link) {
	for i, link := range links {
		at := slices.IndexFunc(own, func(o Link) bool { return o.Number >= link.Number && o.Addr.WithZone("") == link.Local.WithZone("") })
		if at < 0 {
			return
		}
		links[i].Number, own = own[at].Number, own[at+1:]
	}
}

func (c *Client) nodeStatus(ctx context.Context, l *redial.Link, node ipc.NodeID) (status NodeStatus, err error) {
	const request, size, nodeAt, versionAt, reply = 9, 32, 16, 24, 16
	// The request itself takes an unknown node for one without links (udpu), or
	// for another whose id has the same low 16 bits (knet).
	if node == 0 {
		node, err = localNode(ctx, l)
	} else {
		_, err = nodeAddrs(ctx, l, node)
	}
	if err != nil {
		return NodeStatus{}, err
	}
	m := wire.NewMessage(request, size)
	m.PutU32(nodeAt, uint32(node))
	m.PutU32(versionAt, 1)
	err = c.version.pass(ctx, l, "node status", "3.1.1", func() error {
		return l.Ask(ctx, m, reply, func(r *wire.Reader) { status = decodeNodeStatus(r) })
	})
	if err != nil {
		return NodeStatus{}, err
	}
	return status, nil
}

func decodeNodeStatus(r *wire.Reader) NodeStatus {
	const (
		nodeAt, reachableAt, remoteAt, externalAt = 28, 32, 33, 34
		onWireMinAt, onWireMaxAt, onWireAt        = 35, 36, 37
		linksAt, links, linkSize                  = 40, 8, 520
	)
	s := NodeStatus{
		Node:      ipc.NodeID(r.U32(nodeAt)),
		Reachable: r.U8(reachableAt) != 0,
		Remote:    r.U8(remoteAt) != 0,
		External:  r.U8(externalAt) != 0,
		OnWire:    OnWire{int(r.U8(onWireMinAt)), int(r.U8(onWireMaxAt)), int(r.U8(onWireAt))},
	}
	for number := range links {
		if link := decodeNodeLink(r, linksAt+number*linkSize); link != (NodeLink{}) {
			link.Number = number
			s.Links = append(s.Links, link)
		}
	}
	return s
}

func decodeNodeLink(r *wire.Reader, at int) NodeLink {
	const enabled, connected, dynamic, mtu, source, destination, textSize = 0, 1, 2, 4, 8, 264, 256
	link := NodeLink{
		LinkState: LinkState{r.U8(at+enabled) != 0, r.U8(at+connected) != 0, r.U8(at+dynamic) != 0},
		MTU:       int(r.U32(at + mtu)),
	}
	from, to := r.String(at+source, textSize), r.String(at+destination, textSize)
	if to == "" { // udp and udpu put the peer's address in place of ours
		from, to = "", from
	}
	link.Local, link.Remote = parseAddr(from), parseAddr(to)
	return link
}
