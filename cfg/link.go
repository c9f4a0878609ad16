package cfg

import (
	"context"
	"net/netip"
	"strconv"
	"strings"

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
func (c *Client) Links(ctx context.Context) ([]Link, error) {
	const request, reply = 0, 0
	var links []Link
	err := c.c.Do(ctx, "links", func(l *redial.Link) error {
		// If the node is entered twice, the daemon would look up the status of a
		// second link, and crash. Under udp and udpu, where that happens, the status
		// of the first link is a constant.
		switch addrs, doubled, err := c.distinctAddrs(ctx, l, 0); {
		case err != nil:
			return err
		case doubled:
			links = []Link{{Addr: addrs[0], Status: "OK"}}
			return nil
		}
		return l.Ask(ctx, wire.NewMessage(request, wire.RequestHeaderSize), reply, func(r *wire.Reader) { links = decodeLinks(r) })
	})
	if err != nil {
		return nil, err
	}
	return links, nil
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

// parsePeers returns nil unless status is knet's.
func parsePeers(status string) []Peer {
	const enabled, connected, dynamic = 1, 2, 4
	var peers []Peer
	for _, c := range status {
		switch bits := c - '0'; {
		case c == 'n':
			peers = append(peers, Peer{Local: true})
		case c == 'd', c == '?':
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
