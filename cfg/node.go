package cfg

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// LocalNode returns the id of the node that the daemon runs on.
func (c *Client) LocalNode(ctx context.Context) (id ipc.NodeID, err error) {
	err = c.c.Do(ctx, "local node", func(l *redial.Link) (err error) {
		id, err = localNode(ctx, l)
		return err
	})
	return id, err
}

func localNode(ctx context.Context, l *redial.Link) (id ipc.NodeID, err error) {
	const request, reply, nodeAt = 6, 12, 24
	err = l.Ask(ctx, wire.NewMessage(request, wire.RequestHeaderSize), reply, func(r *wire.Reader) {
		id = ipc.NodeID(r.U32(nodeAt))
	})
	return id, err
}

// Addrs returns the addresses of a configured node, running or not, in the
// order of its links. Node 0 is the local node. For an unknown node the error
// wraps [ipc.CodeNotExist].
//
// Corosync 3.0.0 to 3.1.9 leaves out an address that begins with two zero
// bytes, such as ::1.
func (c *Client) Addrs(ctx context.Context, node ipc.NodeID) (addrs []netip.Addr, err error) {
	err = c.c.Do(ctx, fmt.Sprintf("addresses of node %d", node), func(l *redial.Link) (err error) {
		addrs, _, err = c.distinctAddrs(ctx, l, node)
		return err
	})
	return addrs, err
}

// distinctAddrs is nodeAddrs with a workaround for a bug in the daemon. Under udp
// and udpu, which have one link, the daemon enters a node twice if it has neither
// a nodeid nor a name. Under knet, two links may really share an address.
func (c *Client) distinctAddrs(ctx context.Context, l *redial.Link, node ipc.NodeID) (addrs []netip.Addr, doubled bool, err error) {
	addrs, err = nodeAddrs(ctx, l, node)
	if len(addrs) < 2 || addrs[0] != addrs[1] {
		return addrs, false, err
	}
	switch s, err := c.nodeStatus(ctx, l, node); {
	case errors.Is(err, errors.ErrUnsupported): // this version is older than the bug
	case err != nil:
		return nil, false, err
	case !s.isKnet():
		return addrs[:1], true, nil
	}
	return addrs, false, nil
}

func nodeAddrs(ctx context.Context, l *redial.Link, node ipc.NodeID) (addrs []netip.Addr, err error) {
	const request, size, nodeAt, reply = 5, 24, 16, 11
	m := wire.NewMessage(request, size)
	m.PutU32(nodeAt, uint32(node))
	if err := l.Ask(ctx, m, reply, func(r *wire.Reader) { addrs = decodeAddrs(r) }); err != nil {
		missing := "no such node is configured"
		if node == 0 {
			missing = "this node is missing from its own node list; add it to corosync.conf and reload, or stop corosync here"
		}
		return nil, errs.Meanings[ipc.Code]{ipc.CodeNotExist: missing}.Explain(err)
	}
	return addrs, nil
}

func decodeAddrs(r *wire.Reader) []netip.Addr {
	const (
		familyAt, countAt, slotsAt, slotSize = 24, 28, 32, 16

		familyIPv4 = 2
	)
	addrs := make([]netip.Addr, r.Count(uint64(r.U32(countAt)), slotsAt, slotSize))
	for i := range addrs {
		slot := [slotSize]byte(r.Bytes(slotsAt+i*slotSize, slotSize))
		// Links can mix address families, and the reply gives only the family of the
		// first. Any other that ends in twelve zero bytes is taken for IPv4, because
		// as an IPv6 address it would name a network.
		is4 := [12]byte(slot[4:]) == [12]byte{}
		if i == 0 {
			is4 = r.U32(familyAt) == familyIPv4
		}
		if addrs[i] = netip.AddrFrom16(slot); is4 {
			addrs[i] = netip.AddrFrom4([4]byte(slot[:4]))
		}
	}
	return addrs
}
