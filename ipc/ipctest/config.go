package ipctest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/go-corosync/corosync/ipc"
)

const (
	maxNodes = 5
	maxLinks = 8 // corosync's own limit
)

// Config describes a cluster. The zero value gives one node, and so does a nil
// pointer.
type Config struct {
	// Simulated simulates the daemons inside this process, in place of running them.
	// That needs no corosync, root or namespaces, and faults take effect at once.
	Simulated bool

	// Version is the release of corosync that a simulated cluster imitates.
	Version Version

	// SmallFootprint makes a simulated cluster imitate daemons that were built for a
	// small memory footprint. A cpg request of over 64 KiB crashes all of them.
	SmallFootprint bool

	// Nodes is the number of nodes, from 1 to 5. Unless Settings says
	// otherwise, their ids are 1, 2, … and their names node1, node2, …
	Nodes int

	// Down lists the nodes whose daemons are not started. [Node.Restart]
	// starts them.
	Down []ipc.NodeID

	// Links is the number of links between any two nodes, from 1 to 8.
	Links int

	// IPv6 gives the nodes IPv6 addresses in place of IPv4 ones.
	IPv6 bool

	// Settings changes corosync.conf. By default that has the knet transport
	// without encryption, a token timeout of 1000 ms, votequorum, and an
	// interface section for each link that has knet ping every 100 ms.
	//
	// A key is the path to a setting, as corosync-cmapctl prints it. Sections
	// that repeat are numbered from 0. An empty value removes a setting, or a
	// whole section:
	//
	//	"totem.token":            "3000"
	//	"quorum.two_node":        "1"
	//	"quorum":                 ""     // no quorum provider
	//	"nodelist.node.0.nodeid": "7"
	//	"uidgid.0.uid":           "1000"
	//
	// The nodes' addresses, the state directory and the logging to stderr
	// belong to this package, and cannot be changed. But an address other than that
	// of link 0 can be removed, which leaves its link unused.
	//
	// A simulated cluster shows the settings in cmap, and acts on the node list
	// and on quorum's provider, expected_votes, two_node and wait_for_all. It
	// refuses quorum's other options with [errors.ErrUnsupported].
	Settings map[string]string

	// AbstractSockets makes the daemons listen on abstract names, as they
	// usually do in production, and not on files. Clients must then run through
	// [Node.Command].
	AbstractSockets bool

	// ShmSize, if not zero, gives each node a /dev/shm of its own that holds
	// this many bytes. Clients must then run through [Node.Command].
	ShmSize int64
}

// A plan is a checked Config with its defaults filled in.
type plan struct {
	simulated       bool
	version         Version
	smallFootprint  bool
	nodes           []nodePlan
	links           int
	settings        settings
	abstractSockets bool
	shmSize         int64
}

type nodePlan struct {
	id    ipc.NodeID
	name  string
	addrs []netip.Addr // by link
	down  bool
}

func newPlan(cfg *Config) (*plan, error) {
	if cfg == nil {
		cfg = &Config{}
	}
	switch {
	case cfg.Nodes < 0 || cfg.Nodes > maxNodes:
		return nil, fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxNodes, cfg.Nodes)
	case cfg.Links < 0 || cfg.Links > maxLinks:
		return nil, fmt.Errorf("a cluster has 1 to %d links, not %d", maxLinks, cfg.Links)
	case cfg.ShmSize < 0:
		return nil, fmt.Errorf("the size of /dev/shm cannot be %d", cfg.ShmSize)
	case cfg.Version.check() != nil:
		return nil, cfg.Version.check()
	case cfg.Version != Current && !cfg.Simulated:
		return nil, fmt.Errorf("play an older corosync: %w", errNotSimulated)
	case cfg.SmallFootprint && !cfg.Simulated:
		return nil, fmt.Errorf("play a build for a small memory footprint: %w", errNotSimulated)
	case cfg.Simulated && (cfg.AbstractSockets || cfg.ShmSize != 0):
		return nil, fmt.Errorf("%w: AbstractSockets and ShmSize need a real cluster", errors.ErrUnsupported)
	}

	p := &plan{
		simulated:       cfg.Simulated,
		version:         cfg.Version,
		smallFootprint:  cfg.SmallFootprint,
		nodes:           make([]nodePlan, cmp.Or(cfg.Nodes, 1)),
		links:           cmp.Or(cfg.Links, 1),
		abstractSockets: cfg.AbstractSockets,
		shmSize:         cfg.ShmSize,
	}
	base := defaultSettings()
	for link := range p.links {
		// A link counts as up after a few pings, so their pace decides how soon
		// the cluster forms. How long it takes to count as down is left alone.
		base[fmt.Sprintf("totem.interface.%d.linknumber", link)] = strconv.Itoa(link)
		base[fmt.Sprintf("totem.interface.%d.knet_ping_interval", link)] = "100"
	}
	for i := range p.nodes {
		base[nodeKey(i, "nodeid")] = strconv.Itoa(i + 1)
		base[nodeKey(i, "name")] = fmt.Sprintf("node%d", i+1)
		for link := range p.links {
			addr := address(i, link, cfg.IPv6)
			p.nodes[i].addrs = append(p.nodes[i].addrs, addr)
			base[addrKey(i, link)] = addr.String()
		}
	}

	var err error
	if p.settings, err = base.with(cfg.Settings); err != nil {
		return nil, err
	}
	for i := range p.nodes {
		if err := p.identify(i); err != nil {
			return nil, err
		}
	}
	for _, id := range cfg.Down {
		i, err := p.index(id)
		if err != nil {
			return nil, fmt.Errorf("nodes to leave down: %w", err)
		}
		p.nodes[i].down = true
	}
	return p, nil
}

// identify gives node i the name and id that corosync will find in the settings.
func (p *plan) identify(i int) error {
	n := &p.nodes[i]
	for link, addr := range n.addrs {
		key := addrKey(i, link)
		if text, ok := p.settings[key]; text != addr.String() && (ok || link == 0) {
			return fmt.Errorf("setting %q cannot be changed", key)
		}
	}

	key := nodeKey(i, "nodeid")
	var id ipc.NodeID
	switch text, ok := p.settings[key]; {
	case ok:
		v, err := strconv.ParseUint(text, 10, 32)
		if err != nil || v == 0 {
			return fmt.Errorf("setting %q: %q is not a node id", key, text)
		}
		id = ipc.NodeID(v)
	case n.addrs[0].Is4():
		id = ipc.NodeID(binary.BigEndian.Uint32(n.addrs[0].AsSlice()))
	default:
		return fmt.Errorf("setting %q is needed with IPv6", key)
	}
	if _, err := p.index(id); err == nil {
		return fmt.Errorf("two nodes have the id %d", id)
	}
	n.id, n.name = id, p.settings[nodeKey(i, "name")]
	return nil
}

// index returns the position of a node in the node list.
func (p *plan) index(id ipc.NodeID) (int, error) {
	i := slices.IndexFunc(p.nodes, func(n nodePlan) bool { return n.id == id })
	if i < 0 {
		return 0, fmt.Errorf("the cluster has no node %d", id)
	}
	return i, nil
}

// address returns 10.77.LINK.N or fd77:0:0:LINK::N, where N counts from 1.
func address(node, link int, ipv6 bool) netip.Addr {
	if ipv6 {
		return netip.AddrFrom16([16]byte{0: 0xfd, 1: 0x77, 7: byte(link), 15: byte(node + 1)})
	}
	return netip.AddrFrom4([4]byte{10, 77, byte(link), byte(node + 1)})
}

func nodeKey(node int, name string) string { return fmt.Sprintf("nodelist.node.%d.%s", node, name) }

func addrKey(node, link int) string { return nodeKey(node, fmt.Sprintf("ring%d_addr", link)) }
