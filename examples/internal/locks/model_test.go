package locks

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

var schedules = flag.Uint64("schedules", 150, "how many random schedules the model runs")

// A cluster is a model of package view with a machine on each node. A side of a
// partition learns of it only when it next forms a view, however late that is.
type cluster struct {
	t       *testing.T
	rng     *rand.Rand
	fencing bool
	// randomClients lets clients act during exchanges.
	randomClients bool
	now           time.Time
	nodes         []*node
	tokens        map[string]uint64
	grants        int
	violation     error
}

type node struct {
	id   ipc.NodeID
	ring ipc.RingID

	*machine   // nil while the daemon is down
	lastView   view.ID
	announced  []view.Member
	left       []view.Departure
	delivering bool // its view is installed, and nothing has changed since
	trusted    bool
	sent       [][]byte
	clients    []*Request
}

func newCluster(t *testing.T, seed uint64, size int, fencing bool) *cluster {
	c := &cluster{t: t, rng: rand.New(rand.NewPCG(seed, 0)), fencing: fencing, randomClients: true, now: time.Unix(clockStart+1000, 0), tokens: map[string]uint64{}}
	for id := range ipc.NodeID(size) {
		c.nodes = append(c.nodes, &node{id: id + 1, ring: ipc.RingID{Node: 1, Seq: 4}})
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	return c
}

// side returns the nodes of n's ring, and those of them that have a daemon.
func (c *cluster) side(n *node) (ids []ipc.NodeID, members []*node) {
	for _, o := range c.nodes {
		if o.ring == n.ring {
			if ids = append(ids, o.id); o.machine != nil {
				members = append(members, o)
			}
		}
	}
	return ids, members
}

func (c *cluster) tell(n *node, e view.Event) { require.NoError(c.t, n.observe(&e, c.now)) }

func (c *cluster) start(n *node) {
	if n.machine != nil {
		return
	}
	c.now = c.now.Add(time.Second)
	*n = node{id: n.id, ring: n.ring, machine: newMachine(c.fencing)}
	for _, o := range c.nodes {
		if c.fencing {
			n.fenceState.Configured = append(n.fenceState.Configured, o.id)
		}
	}
	c.tell(n, view.Event{Kind: view.Connected, From: view.Member{Member: cpg.Member{Node: n.id, PID: 1}, Incarnation: c.rng.Uint64()}})
	_, members := c.side(n)
	for _, o := range members {
		o.delivering = false
	}
}

func (n *node) sees(gone view.Member, reason cpg.Reason) {
	if i := slices.Index(n.announced, gone); i >= 0 {
		n.announced, n.left = slices.Delete(n.announced, i, i+1), append(n.left, view.Departure{Member: gone, Reason: reason})
	}
	n.delivering = false
}

// stop ends a daemon and its clients.
func (c *cluster) stop(n *node, reason cpg.Reason) {
	_, members := c.side(n)
	for _, o := range members {
		if n.machine != nil {
			o.sees(n.self, reason)
		}
	}
	n.machine, n.clients, n.delivering = nil, nil, false
}

func (n *node) collect() {
	if _, messages := n.takeUnsent(); n.delivering {
		n.sent = append(n.sent, messages...)
	}
}

// order delivers the oldest message of n to some nodes.
func (c *cluster) order(n *node, to func(*node) bool) bool {
	if !n.delivering || len(n.sent) == 0 {
		return false
	}
	_, members := c.side(n)
	for _, o := range members {
		if o.delivering && to(o) {
			c.tell(o, view.Event{Kind: view.Message, From: n.self, Data: n.sent[0]})
		}
	}
	n.sent = n.sent[1:]
	return true
}

func everybody(*node) bool { return true }

// split forms new rings. As the old rings break, one side delivers messages that
// the other misses. Much later, each side delivers the messages that it had sent
// after those.
func (c *cluster) split(sideOf func(*node) int) {
	sides, seq := map[*node]int{}, uint64(0)
	for _, n := range c.nodes {
		if sides[n], seq = sideOf(n), max(seq, n.ring.Seq); n.machine != nil {
			n.collect()
		}
	}
	for _, late := range []bool{false, true} {
		for _, n := range c.nodes {
			for (late || sides[n] == 0) && c.order(n, func(o *node) bool { return sides[o] == sides[n] }) {
			}
		}
		c.now = c.now.Add(time.Second)
	}
	for _, n := range c.nodes {
		for _, o := range c.nodes {
			if o.machine != nil && sides[o] != sides[n] {
				n.sees(o.self, cpg.ReasonNodeDown)
			}
		}
		first := c.nodes[slices.IndexFunc(c.nodes, func(o *node) bool { return sides[o] == sides[n] })]
		n.ring, n.delivering = ipc.RingID{Node: first.id, Seq: seq + 4}, false
	}
}

func (c *cluster) loseQuorum(n *node) {
	if n.trusted {
		n.trusted = false
		c.tell(n, view.Event{Kind: view.QuorumLost, Err: errors.New("no quorum")})
	}
}

// form runs an exchange on the side of n, which only some members may finish.
func (c *cluster) form(n *node, finishes func(*node) bool) {
	c.now = c.now.Add(10 * time.Millisecond)
	ids, members := c.side(n)
	v := &view.View{Ring: n.ring, Nodes: ids, Quorate: 2*len(ids) > len(c.nodes)}
	for _, o := range members {
		v.ID, v.Members = max(v.ID, o.lastView+1), append(v.Members, o.self)
	}
	var states []view.State
	for _, o := range members {
		if c.tell(o, view.Event{Kind: view.Ended}); !v.Quorate {
			c.loseQuorum(o)
		}
		states = append(states, view.State{From: o.self, Data: o.exchange(&view.Event{View: v, Left: o.left}, c.now)})
		o.lastView, o.announced, o.left, o.sent = v.ID, slices.Clone(v.Members), nil, nil
	}
	all := true
	for _, o := range members {
		if c.randomClients && c.rng.IntN(3) == 0 {
			c.act(o)
		}
		if !finishes(o) {
			all = false
			continue
		}
		o.trusted = v.Quorate
		c.tell(o, view.Event{Kind: view.Installed, View: v, States: states})
	}
	for _, o := range members {
		o.delivering = all
	}
}

func (c *cluster) lock(n *node, name string, shared, try bool) *Request {
	r := &Request{Name: name, Shared: shared, Try: try}
	r.Notify = func(notice Notice) {
		if notice.Kind == Granted {
			c.granted(n, r, notice.Token)
		}
	}
	n.clients = append(n.clients, r)
	require.NoError(c.t, n.lock(r, c.now))
	return r
}

// granted checks a grant against what the clients of all nodes are using.
func (c *cluster) granted(n *node, r *Request, token uint64) {
	c.grants++
	if !n.trusted {
		c.violation = fmt.Errorf("node %d grants without quorum", n.id)
	}
	for _, o := range c.nodes {
		for _, other := range o.clients {
			if other != r && other.Name == r.Name && (other.state == holding || other.state == losing) && (!r.Shared || !other.Shared) {
				c.violation = fmt.Errorf("nodes %d and %d both hold %s", n.id, o.id, r.Name)
			}
		}
	}
	if !r.Shared {
		if token <= c.tokens[r.Name] {
			c.violation = fmt.Errorf("token %d of %s follows %d", token, r.Name, c.tokens[r.Name])
		}
		c.tokens[r.Name] = token
	}
}

// act lets a client do something.
func (c *cluster) act(n *node) {
	if i := c.rng.IntN(3); i < len(n.clients) {
		n.unlock(n.clients[i])
		n.clients = slices.Delete(n.clients, i, i+1)
	} else {
		c.lock(n, string(rune('a'+c.rng.IntN(4))), c.rng.IntN(3) == 0, c.rng.IntN(4) == 0)
	}
}

func (c *cluster) fence(n *node) bool {
	for _, o := range n.actions() {
		if !slices.Contains(n.fenced, o) {
			n.fenceSucceeded(o)
			c.stop(c.nodes[o.Node-1], cpg.ReasonProcDown)
			return true
		}
	}
	return false
}

func (c *cluster) step() {
	n := c.nodes[c.rng.IntN(len(c.nodes))]
	switch dice := c.rng.IntN(200); {
	case dice < 3:
		sides := 1 + c.rng.IntN(3)
		c.split(func(*node) int { return c.rng.IntN(sides) })
	case n.machine == nil:
		if dice < 30 {
			c.start(n)
		}
	case dice == 3:
		c.stop(n, cpg.ReasonProcDown)
	case dice == 4:
		c.stop(n, cpg.ReasonLeave)
	case dice == 5:
		c.loseQuorum(n)
		c.form(n, everybody)
	case dice < 8:
		c.form(n, func(*node) bool { return c.rng.IntN(2) == 0 })
	case dice < 20 && !n.delivering:
		c.form(n, everybody)
	case dice < 35:
		c.fence(n)
	case dice < 100:
		c.act(n)
	default:
		n.collect()
		c.order(n, everybody)
	}
}

// runUntilIdle runs without faults until nothing moves.
func (c *cluster) runUntilIdle() {
	for moved := true; moved; {
		moved = false
		for _, n := range c.nodes {
			if n.machine != nil && !n.delivering {
				c.form(n, everybody)
				moved = true
			}
			if n.machine != nil {
				n.collect()
				moved = c.order(n, everybody) || c.fence(n) || moved
			}
		}
	}
}

// drain has each holder unlock until no request is left.
func (c *cluster) drain() {
	for moved := true; moved; {
		c.runUntilIdle()
		moved = false
		for _, n := range c.nodes {
			for _, r := range n.clients {
				if r.state == holding || r.state == losing {
					n.unlock(r)
					moved = true
				}
			}
		}
	}
}

func runSchedule(t *testing.T, seed uint64, fencing bool) *cluster {
	c := newCluster(t, seed, 3+int(seed%3), fencing)
	for range 1500 {
		c.step()
	}
	c.split(func(*node) int { return 0 })
	c.randomClients = false
	c.drain()
	for _, n := range c.nodes {
		if n.machine != nil {
			require.Empty(t, n.requests, "seed %d: requests are stuck", seed)
			require.Empty(t, n.releasing, "seed %d", seed)
			require.Empty(t, n.table.locks, "seed %d", seed)
			require.Zero(t, n.held+n.requestBytes, "seed %d", seed)
		}
	}
	return c
}

func TestWithFencingNoLockIsHeldTwiceAndTokensRise(t *testing.T) {
	grants := 0
	for seed := range *schedules {
		c := runSchedule(t, seed, true)
		require.NoError(t, c.violation, "seed %d", seed)
		grants += c.grants
	}
	assert.Greater(t, grants, 20*int(*schedules))
}

func TestWithoutFencingLocksOverlapButNoRequestIsStuck(t *testing.T) {
	overlaps := 0
	for seed := range uint64(50) {
		if runSchedule(t, seed, false).violation != nil {
			overlaps++
		}
	}
	assert.Positive(t, overlaps, "the model does not show why fencing is needed")
}
