package cmap

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const (
	nodeListPrefix = "nodelist."
	nodePrefix     = nodeListPrefix + "node."
	maxLinks       = 8
)

// A Node is a node section of corosync.conf.
type Node struct {
	// ID is the configured id, or else the one that corosync derives from the
	// address of link 0.
	ID ipc.NodeID
	// Name is empty if none is configured. [Node.Label] never is.
	Name string
	// Votes is the configured quorum_votes, which is 1 by default.
	Votes uint32
	// Links are in ascending order of their numbers.
	Links []Link
	// Local marks the node that the daemon runs on.
	Local bool
}

// A Link is a node's configured address on one link.
type Link struct {
	// Number is the N of ringN_addr.
	Number int
	// Host is the address or host name as it is written.
	Host string
	// Addr is the zero Addr if Host is a name. The Addrs method of package
	// cfg gives what the daemon has resolved it to.
	Addr netip.Addr
}

// Label returns what to call the node: its name, or else its first address as
// it is written, or else its id.
func (n Node) Label() string {
	switch {
	case n.Name != "":
		return n.Name
	case len(n.Links) > 0:
		return n.Links[0].Host
	}
	return strconv.FormatUint(uint64(n.ID), 10)
}

// A NodeList has the configured nodes, members or not, in ascending order of
// their ids.
type NodeList []Node

// Find returns the node that has the given id. If there is none, it returns false
// and a Node that has only the id.
func (l NodeList) Find(id ipc.NodeID) (Node, bool) {
	i := slices.IndexFunc(l, func(n Node) bool { return n.ID == id })
	if i < 0 {
		return Node{ID: id}, false
	}
	return l[i], true
}

// Label returns the label of a node, or its id if it is not in the list.
func (l NodeList) Label(id ipc.NodeID) string {
	n, _ := l.Find(id)
	return n.Label()
}

// Nodes returns the node list. It changes when the configuration is reloaded,
// which a [Watch] of "nodelist." tells.
//
// Older daemons do not publish the ids that they derive. For a node that has a
// host name in place of both id and address, the name is then resolved here.
func (c *Client) Nodes(ctx context.Context) (NodeList, error) {
	const op = "node list"
	var values map[string]Value
	err := c.m.doListing(ctx, op, nil, func(w *walker) (err error) {
		values, err = w.stableValues(ctx, nodeListPrefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	var list NodeList
	// This is a call of its own, so that other handles do not wait for a name server.
	err = c.m.do(ctx, op, nil, func(w *walker) error {
		highBit, err := w.values(ctx, "totem.clear_node_high_bit")
		if err != nil {
			return err
		}
		resolving, cancel := wait.Either(ctx, w.Context()) // Close does not wait for a name server
		defer cancel()
		if list, err = parseNodes(resolving, values, len(highBit) == 1 && highBit[0].Value == ValueOf("yes")); err != nil {
			return cmp.Or(w.Err(), err)
		}
		return nil
	})
	return list, err
}

func parseNodes(ctx context.Context, values map[string]Value, clearHighBit bool) (NodeList, error) {
	positions := map[string]bool{}
	for key := range values {
		if rest, ok := strings.CutPrefix(key, nodePrefix); ok {
			position, _, _ := strings.Cut(rest, ".")
			positions[position] = true
		}
	}
	var list NodeList
	for position := range positions {
		n := parseNode(values, nodePrefix+position+".")
		n.Local = position == values[nodeListPrefix+"local_node_pos"].String()
		if n.ID == 0 {
			var err error
			if n.ID, err = deriveID(ctx, n, clearHighBit); err != nil {
				return nil, fmt.Errorf("%s%s has no nodeid, and none can be derived: %w", nodePrefix, position, err)
			}
		}
		list = append(list, n)
	}
	slices.SortFunc(list, func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
	return list, nil
}

func parseNode(values map[string]Value, prefix string) Node {
	n := Node{ID: ipc.NodeID(orZero[uint32](values[prefix+"nodeid"])), Name: orZero[string](values[prefix+"name"]), Votes: 1}
	if votes, err := As[uint32](values[prefix+"quorum_votes"]); err == nil {
		n.Votes = votes
	}
	for number := range maxLinks {
		if host := orZero[string](values[fmt.Sprintf("%sring%d_addr", prefix, number)]); host != "" {
			addr, _ := netip.ParseAddr(host)
			n.Links = append(n.Links, Link{number, host, addr})
		}
	}
	return n
}

// deriveID reads the node's first IPv4 address as a number, as corosync does.
func deriveID(ctx context.Context, n Node, clearHighBit bool) (ipc.NodeID, error) {
	host := n.Name
	if len(n.Links) > 0 {
		host = n.Links[0].Host
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	if err != nil {
		return 0, err
	}
	id := binary.BigEndian.Uint32(addrs[0].Unmap().AsSlice())
	if clearHighBit {
		id &^= 1 << 31
	}
	return ipc.NodeID(id), nil
}
