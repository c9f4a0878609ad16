package cfg

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
)

// A Link is one of the local node's links, which older versions call rings.
type Link struct {
	// Number is the N of ringN_addr in corosync.conf.
	Number int
	// Addr is the local address.
	Addr netip.Addr
	// Peers has one element for each configured node, the local one included,
	// in ascending order of their ids. Only knet gives it.
	Peers []Peer
	// Status is the daemon's text: with knet, Peers in short, such as "n31";
	// otherwise a word such as "OK", or a sentence.
	Status string
}

// LinkState is the state of one link between two nodes.
type LinkState struct {
	// Enabled is set if the link is meant to be used.
	Enabled bool
	// Connected is set if the other end answers.
	Connected bool
	// Dynamic is set if the other end's address was learnt from its packets.
	Dynamic bool
}

// A Peer is the state of a [Link] towards one node.
type Peer struct {
	// Local marks the local node, and Unknown a node that lacks the link or
	// whose state the daemon could not get. Both have a zero LinkState.
	Local, Unknown bool
	LinkState
}

// Links returns the local node's links, in ascending order of their numbers.
// Before corosync 3.0.4, it needs the daemon's cmap socket to mark a peer as Local.
func (c *Client) Links(ctx context.Context) ([]Link, error) {
	var links []Link
	err := c.c.Do(ctx, "links", func(l *redial.Link) error {
		// If the node is entered twice, the daemon would look up the status of a
		// second link, and crash. Under udp and udpu, where that happens, the status
		// of the first link is a constant.
		addrs, doubled, err := c.distinctAddrs(ctx, l, 0)
		switch {
		case err != nil:
			return err
		case doubled:
			links = []Link{{Addr: addrs[0], Status: "OK"}}
			return nil
		}
		if links, err = askLinks(ctx, l); err != nil || len(links) == 0 || links[0].Peers == nil {
			return err
		}
		local := localPosition(links)
		if local < 0 {
			local, err = askLocalPosition(ctx, l, len(links[0].Peers))
		}
		markLocal(links, local)
		return err
	})
	if err != nil {
		return nil, err
	}
	return links, nil
}

func askLinks(ctx context.Context, l *redial.Link) (links []Link, err error) {
	const request, reply = 0, 0
	err = l.Ask(ctx, wire.NewMessage(request, wire.RequestHeaderSize), reply, func(r *wire.Reader) { links = decodeLinks(r) })
	return links, err
}

// localPosition returns the position in Peers of the node that has an "n" on every
// link, or -1. From corosync 3.0.4 on, that letter marks the local node. Before, it
// marks any node that lacks the link, and the local node has its loopback as link 0.
func localPosition(links []Link) int {
	for i := range links[0].Peers {
		if !slices.ContainsFunc(links, func(link Link) bool { return i >= len(link.Status) || link.Status[i] != 'n' }) {
			return i
		}
	}
	return -1
}

// askLocalPosition finds the local node's position among count nodes in cmap's node
// list, which is sorted as Peers is. It returns -1 if that list is out of reach, or is
// not the one that knet has.
func askLocalPosition(ctx context.Context, l *redial.Link, count int) (int, error) {
	local, err := localNode(ctx, l)
	if err != nil {
		return -1, err
	}
	config := l.Config
	config.SocketDir, config.NoReconnect = l.SiblingOptions().SocketDir, true
	var nodes cmap.NodeList
	m, err := cmap.Open(ctx, &config)
	if err == nil {
		defer m.Close()
		nodes, err = m.Nodes(ctx)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return -1, err
	case err != nil || len(nodes) != count:
		l.Config.Logger.Warn("corosync before 3.0.4 does not mark the local node in a link's status, and cmap's node list does not show it",
			"nodes", len(nodes), "cause", err)
		return -1, l.Err()
	}
	return slices.IndexFunc(nodes, func(n cmap.Node) bool { return n.ID == local }), nil
}

func markLocal(links []Link, position int) {
	for _, link := range links {
		if position >= 0 && position < len(link.Peers) {
			link.Peers[position] = Peer{Local: true}
		}
	}
}

func decodeLinks(r *wire.Reader) []Link {
	const countAt, namesAt, nameSize, statusesAt, statusSize = 24, 32, 128, 2080, 512
	links := make([]Link, r.Count(uint64(r.U32(countAt)), statusesAt, statusSize))
	for i := range links {
		number, addr := i, r.String(namesAt+i*nameSize, nameSize)
		if first, rest, ok := strings.Cut(addr, " "); ok { // 2.4 gives no number
			if n, err := strconv.Atoi(first); err == nil {
				number, addr = n, rest
			}
		}
		status := r.String(statusesAt+i*statusSize, statusSize)
		links[i] = Link{Number: number, Addr: parseAddr(addr), Peers: parsePeers(status), Status: status}
	}
	return links
}

// parsePeers returns nil unless status is knet's. It leaves the local node to markLocal.
func parsePeers(status string) []Peer {
	const enabled, connected, dynamic = 1, 2, 4
	var peers []Peer
	for _, c := range status {
		switch bits := c - '0'; {
		case c == 'n', c == 'd', c == '?':
			peers = append(peers, Peer{Unknown: true})
		case bits >= 0 && bits <= enabled|connected|dynamic:
			peers = append(peers, Peer{LinkState: LinkState{bits&enabled != 0, bits&connected != 0, bits&dynamic != 0}})
		default:
			return nil
		}
	}
	return peers
}

// parseAddr returns the zero Addr where the daemon has no address to give. It
// keeps a zone only where one is needed: knet adds one to every IPv6 address,
// which would then not equal the same address from elsewhere.
func parseAddr(text string) netip.Addr {
	addr, _ := netip.ParseAddr(text)
	if !addr.IsLinkLocalUnicast() {
		return addr.WithZone("")
	}
	return addr
}
