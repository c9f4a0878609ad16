package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-corosync/corosync/ipc"
)

// A Node is one machine. It outlives its daemons. Start needs a node without a
// daemon, and the methods from Kill on need one that has a daemon.
type Node struct {
	cluster *Cluster
	index   int
	id      ipc.NodeID
	lastSeq uint64 // of the latest ring, which a daemon keeps on disk
	log     strings.Builder
	daemon  *daemon // nil while the node is down
}

// A daemon is one run of corosync.
type daemon struct {
	*Node
	version Version
	stopped bool
	clients []*Client // oldest first

	ring    ipc.RingID
	members []*daemon // of the ring, sorted by id

	unnoticed   bool     // the ring is split, and the daemon still believes in it
	sendQueue   []func() // what waits for a working ring, oldest first
	syncing     bool     // the verdict on the ring is yet to come
	holdVerdict bool
	toDiscard   int // joins and leaves of other nodes

	config   config
	keys     map[string]value
	groups   map[string][]member // each sorted
	votes    *tally              // nil without a quorum provider
	shutdown *shutdownVote       // nil unless one is open

	flowControl      bool
	toRefuse, toDrop int
	markersToDrop    int
}

func (n *Node) logf(format string, args ...any) { fmt.Fprintf(&n.log, format+"\n", args...) }

// Log returns what the node's daemons have logged.
func (n *Node) Log() string { return n.log.String() }

// Running reports whether the node has a daemon, stopped or not.
func (n *Node) Running() bool { return n.daemon != nil }

// Scheduled reports whether the node has a daemon that is not stopped. Only such a
// daemon may be given connections, requests and disconnections.
func (n *Node) Scheduled() bool { return n.daemon != nil && !n.daemon.stopped }

// Start starts a daemon, unless it cannot use the configuration. As a real one
// does, it first forms a ring of its own.
func (n *Node) Start(v Version) error {
	conf, err := parseConfig(n.cluster.settings, n.id)
	if err != nil {
		n.logf("cannot start: %v", err)
		return err
	}
	n.logf("simulated corosync %v starts", v)
	d := &daemon{Node: n, version: v, config: conf, keys: map[string]value{}, groups: map[string][]member{}}
	n.daemon = d
	d.publishConfig()
	d.publishConnections()
	if conf.provider {
		d.startVoting()
	}
	form([]*daemon{d})
	n.cluster.regroup()
	return nil
}

// Kill crashes the daemon.
func (n *Node) Kill() { n.end(Crash, "killed") }

// Terminate shuts the daemon down in good order.
func (n *Node) Terminate() { n.daemon.exit("shut down by a signal") }

// exit hangs up on all clients while the node is still in the ring, so peers see
// its members go as processes, and not with the node.
func (d *daemon) exit(why string) {
	clients := d.clients
	d.clients = nil
	if d.Scheduled() { // or the ring has gone on without it
		for _, c := range clients {
			c.abandonGroup()
		}
	}
	d.end(Exit, why)
}

func (n *Node) end(how EffectKind, why string) {
	n.logf("%s", why)
	n.daemon = nil
	n.cluster.emit(Effect{Kind: how, Node: n})
	n.cluster.regroup()
}

// crashRing crashes all daemons of the ring.
func (d *daemon) crashRing(why string) {
	for _, peer := range slices.Clone(d.members) {
		peer.end(Crash, why)
	}
}

// Stop stops the daemon from running, and the others go on without it.
func (n *Node) Stop() {
	n.logf("stopped")
	n.daemon.stopped = true
	n.cluster.regroup()
}

// Continue undoes Stop.
func (n *Node) Continue() {
	n.logf("continued")
	n.daemon.stopped = false
	n.cluster.regroup()
	n.daemon.decideShutdown()
}

// Ring returns the daemon's ring, and its members in ascending order.
func (n *Node) Ring() (ipc.RingID, []ipc.NodeID) { return n.daemon.ring, ids(n.daemon.members) }

// SetFlowControl has the daemon hold back the requests of all services.
func (n *Node) SetFlowControl(on bool) {
	n.logf("flow control: %t", on)
	n.daemon.flowControl = on
}

// FlowControl reports whether a service's requests are to be left where they are.
// Only votequorum answers while a new ring waits for its verdict.
func (n *Node) FlowControl(s Service) bool {
	return n.daemon.flowControl || n.daemon.syncing && s != VoteQuorum
}

// RefuseRequests has the daemon answer TRY_AGAIN to the next count requests of
// the kinds that a real one can refuse in this way.
func (n *Node) RefuseRequests(count int) { n.daemon.toRefuse = count }

// DropMessages has the daemon drop the next count multicasts of its clients.
func (n *Node) DropMessages(count int) { n.daemon.toDrop = count }

// DropMarkers has the daemon accept the next count markers of its clients, and
// deliver none of them.
func (n *Node) DropMarkers(count int) { n.daemon.markersToDrop = count }

// countDown counts down an injected fault, and reports whether it strikes.
func countDown(count *int) bool {
	if *count == 0 {
		return false
	}
	*count--
	return true
}
