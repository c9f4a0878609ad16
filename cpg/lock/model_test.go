package lock

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// A cluster is a model of package view with a machine on each node. A side of a
// partition learns of it only when it next forms a view, however late that is.
type cluster struct {
	t   *testing.T
	rng *rand.Rand
	setup
	// randomClients lets clients act during exchanges.
	randomClients bool
	now           time.Time
	nodes         []*node
	pids          uint32
	names         int  // how many locks the random clients use
	stranger      bool // views have a further member, whose state cannot be read

	latest    int  // counts the quorate views that any member has installed
	ringsFell bool // so tokens rest only on what the members carry
	tokens    map[string]uint64
	grants    int
	violation error
}

type setup struct {
	fencing bool
	dirs    bool // each node has a directory
}

type node struct {
	id      ipc.NodeID
	ring    ipc.RingID
	dir     saved
	dirSaw  int     // the last quorate view whose tokens the directory allows for
	orphans []*user // the holders that have outlived their process

	*machine   // nil while the process is down
	pid        uint32
	connected  bool
	frozen     bool
	saw        int // the last quorate view that it has installed
	lastView   view.ID
	announced  []view.Member
	leftOut    []view.Member
	left       []view.Departure
	vanished   []cpg.Member // for the Awaited of its next Exchange
	delivering bool         // its view is installed, and nothing has changed since
	trusted    bool
	sent       [][]byte
	clients    []*user
}

func (n *node) answers() bool { return n.machine != nil && n.connected && !n.frozen }

func newCluster(t *testing.T, seed uint64, size int, s setup) *cluster {
	c := &cluster{t: t, rng: rand.New(rand.NewPCG(seed, 0)), setup: s, randomClients: true, names: 1, now: time.Unix(clockStart+1000, 0), tokens: map[string]uint64{}}
	for id := range ipc.NodeID(size) {
		c.nodes = append(c.nodes, &node{id: id + 1, ring: ipc.RingID{Node: 1, Seq: 4}})
	}
	for _, n := range c.nodes {
		c.start(n)
	}
	return c
}

func (c *cluster) violate(format string, args ...any) {
	if c.violation == nil {
		c.violation = fmt.Errorf(format, args...)
	}
}

// side returns the nodes of n's ring, and those of them whose process answers.
func (c *cluster) side(n *node) (ids []ipc.NodeID, members []*node) {
	for _, o := range c.nodes {
		if o.ring == n.ring {
			if ids = append(ids, o.id); o.answers() {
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
	c.now, c.pids = c.now.Add(time.Second), c.pids+1
	*n = node{id: n.id, ring: n.ring, dir: n.dir, dirSaw: n.dirSaw, orphans: n.orphans, machine: newMachine(c.fencing), pid: c.pids}
	if c.dirs {
		n.disk = newDisk(n.dir)
	}
	for _, o := range c.nodes {
		if c.fencing {
			n.fenceState.Configured = append(n.fenceState.Configured, o.id)
		}
	}
	c.connect(n)
}

func (c *cluster) connect(n *node) {
	n.connected, n.announced, n.leftOut, n.left, n.vanished = true, nil, nil, nil, nil
	c.tell(n, view.Event{Kind: view.Connected, From: view.Member{Member: cpg.Member{Node: n.id, PID: n.pid}, Incarnation: c.rng.Uint64()}})
	_, members := c.side(n)
	for _, o := range members {
		o.delivering = false
		o.vanished = slices.DeleteFunc(o.vanished, func(p cpg.Member) bool { return p == n.self.Member })
	}
	for _, o := range c.nodes {
		if o.ring == n.ring && o.machine != nil && o.connected {
			n.noteRegistered([]cpg.Member{o.self.Member}, nil)
		}
	}
}

// findsSilent tells n that a member has held up its view for long.
func (n *node) findsSilent(o *node) {
	n.noteRegistered([]cpg.Member{o.self.Member}, []cpg.Member{o.self.Member})
}

func (n *node) sees(gone view.Member, reason cpg.Reason) {
	for _, list := range []*[]view.Member{&n.announced, &n.leftOut} {
		if i := slices.Index(*list, gone); i >= 0 {
			*list, n.left = slices.Delete(*list, i, i+1), append(n.left, view.Departure{Member: gone, Reason: reason})
		}
	}
	n.delivering = false
}

// depart takes a process out of the group.
func (c *cluster) depart(n *node, reason func() cpg.Reason) {
	if n.machine != nil && n.connected {
		_, members := c.side(n)
		for _, o := range members {
			why, known := reason(), len(o.left)
			if o.sees(n.self, why); len(o.left) == known && why != cpg.ReasonLeave {
				o.vanished = append(o.vanished, n.self.Member)
			}
		}
	}
	n.connected, n.frozen, n.delivering = false, false, false
}

// stop ends a process and its clients.
func (c *cluster) stop(n *node, reason cpg.Reason) {
	c.depart(n, func() cpg.Reason { return reason })
	if n.machine != nil && reason == cpg.ReasonLeave {
		n.closeRecord(n.id, true)
		c.write(n)
	}
	n.machine, n.clients = nil, nil
}

// strand ends a process, and leaves its holders at work.
func (c *cluster) strand(n *node) {
	n.orphans = n.clients
	c.stop(n, cpg.ReasonProcDown)
}

// leaveUnheard is a leave that corosync discards for some members. They take the
// process for dead when they next form a view.
func (c *cluster) leaveUnheard(n *node) {
	c.depart(n, func() cpg.Reason { return []cpg.Reason{cpg.ReasonLeave, cpg.ReasonNodeDown}[c.rng.IntN(2)] })
	c.stop(n, cpg.ReasonLeave)
}

// disconnect ends a process's epoch. Its holders are told, and stop.
func (c *cluster) disconnect(n *node) {
	c.depart(n, func() cpg.Reason { return cpg.ReasonProcDown })
	c.loseQuorum(n)
	c.tell(n, view.Event{Kind: view.Disconnected, Err: ipc.ErrDisconnected})
	for _, u := range n.clients {
		if u.state == losing {
			n.unlock(u)
		}
	}
}

// forgetRings restarts corosync on all nodes, without its files of ring sequences.
func (c *cluster) forgetRings() {
	c.ringsFell = true
	for _, n := range c.nodes {
		if n.machine != nil && n.connected {
			c.disconnect(n)
		}
	}
	for _, n := range c.nodes {
		n.ring = ipc.RingID{Node: n.id, Seq: 1}
	}
	for _, n := range c.nodes {
		if n.machine != nil {
			c.connect(n)
			c.form(n, everybody)
		}
	}
}

// write brings a node's directory up to date, and reports whether that was due.
func (c *cluster) write(n *node) bool {
	s, due := n.beginWrite()
	if due {
		n.dir = s
		n.endWrite(s, nil)
	}
	if n.disk.enabled {
		n.dirSaw = max(n.dirSaw, n.saw)
	}
	return due
}

func (n *node) collect() {
	for message, ok := n.nextMessage(nil); ok; message, ok = n.nextMessage(nil) {
		if n.delivering {
			n.sent = append(n.sent, message)
		}
	}
}

// order delivers the oldest message of n to some nodes.
func (c *cluster) order(n *node, to func(*node) bool) bool {
	if !n.answers() || !n.delivering || len(n.sent) == 0 {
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
		if sides[n], seq = sideOf(n), max(seq, n.ring.Seq); n.answers() {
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
		n.loseQuorum(errors.New("no quorum"))
	}
}

func (c *cluster) doubtQuorum(n *node) {
	if n.trusted {
		n.trusted = false
		n.doubtQuorum(errors.New("no verdict"))
	}
}

// nextView returns the view that the side of n would form, and its members.
func (c *cluster) nextView(n *node) (*view.View, []*node) {
	ids, members := c.side(n)
	v := &view.View{Ring: n.ring, Nodes: ids, Quorate: 2*len(ids) > len(c.nodes)}
	for _, o := range members {
		v.ID, v.Members = max(v.ID, o.lastView+1), append(v.Members, o.self)
	}
	if c.stranger {
		v.Members = append(v.Members, view.Member{Member: cpg.Member{Node: n.id, PID: c.pids + 1}})
	}
	for _, o := range c.nodes {
		if o.ring == n.ring && o.frozen {
			v.Excluded = append(v.Excluded, o.self.Member)
		}
	}
	return v, members
}

// form runs an exchange on the side of n, which only some members may finish.
func (c *cluster) form(n *node, finishes func(*node) bool) {
	c.now = c.now.Add(10 * time.Millisecond)
	v, members := c.nextView(n)
	var states []view.State
	for _, o := range members {
		if c.tell(o, view.Event{Kind: view.Ended}); !v.Quorate {
			c.loseQuorum(o)
		}
		for _, old := range o.announced {
			if slices.Contains(v.Excluded, old.Member) {
				o.left, o.leftOut = append(o.left, view.Departure{Member: old, Reason: view.ReasonExcluded}), append(o.leftOut, old)
			}
		}
		var registered []cpg.Member
		if !o.fenceState.KeptQuorum || o.doubting {
			registered = v.Excluded
		}
		states = append(states, view.State{From: o.self, Data: o.exchange(&view.Event{View: v, Left: o.left, Awaited: o.vanished}, registered, c.now)})
		o.lastView, o.announced, o.left, o.vanished, o.sent = v.ID, slices.Clone(v.Members), nil, nil, nil
	}
	if c.stranger {
		states = append(states, view.State{From: v.Members[len(members)], Data: []byte{9}})
	}
	finishing := slices.DeleteFunc(slices.Clone(members), func(o *node) bool { return !finishes(o) })
	previous := c.latest
	if v.Quorate && len(finishing) > 0 {
		c.latest++
		if c.ringsFell && !slices.ContainsFunc(members, func(o *node) bool { return o.saw == previous || o.disk.enabled && o.dirSaw == previous && o.saw == 0 }) {
			clear(c.tokens) // The manual says that they can fall then.
		}
	}
	for _, o := range members {
		if c.randomClients && c.rng.IntN(3) == 0 {
			c.act(o)
		}
		if slices.Contains(finishing, o) {
			c.install(o, v, states, o.saw == previous)
		}
		o.delivering = len(finishing) == len(v.Members)
	}
	for _, o := range finishing {
		if a, b := &o.table, &finishing[0].table; a.token != b.token || !slices.Equal(a.holding, b.holding) || len(a.claims) != len(b.claims) {
			c.violate("nodes %d and %d have different tables", o.id, finishing[0].id)
		}
	}
}

// meetAStranger forms a view with a process whose state cannot be read, and which then leaves.
func (c *cluster) meetAStranger(n *node) {
	c.stranger = true
	c.form(n, everybody)
	c.stranger = false
}

func (c *cluster) install(n *node, v *view.View, states []view.State, current bool) {
	holders := slices.DeleteFunc(slices.Clone(n.clients), func(u *user) bool { return u.state != holding })
	n.trusted = v.Quorate
	err := n.install(v, states, true)
	require.Equal(c.t, c.stranger, err != nil, err)
	if current && slices.ContainsFunc(holders, func(u *user) bool { return u.state != holding }) {
		c.violate("node %d has missed no view, and yet loses its locks", n.id)
	}
	if v.Quorate {
		n.saw = c.latest
		for name, token := range c.tokens {
			if n.table.token < token {
				c.violate("node %d counts on from %d, and %s has had the token %d", n.id, n.table.token, name, token)
			}
		}
	}
}

// A user is a client of a machine.
type user struct {
	request
	c        *cluster
	n        *node
	answered bool
	err      error // of its request, or of its latest conversion
	from     Mode  // the mode that it converts from
}

func (u *user) decided(err error) {
	require.False(u.c.t, u.answered)
	if u.answered, u.err = true, err; err == nil {
		u.c.granted(u)
	}
}

func (u *user) converted(err error) {
	if u.err = err; err == nil && !u.from.covers(u.mode) {
		u.c.granted(u)
	}
}

func (u *user) becameWanted() {}
func (u *user) lost(error)    {}

func (n *node) unlock(u *user) { n.machine.unlock(&u.request, errUnlocked) }

func (c *cluster) lock(n *node, name string, mode Mode, try bool) *user {
	u := &user{request: request{name: name, mode: mode, try: try}, c: c, n: n}
	u.client = u
	if u.err = n.lock(&u.request, c.now); u.err != nil {
		u.state = ended
	}
	n.clients = append(n.clients, u)
	return u
}

func (c *cluster) convert(u *user, mode Mode) {
	u.from = u.mode
	if err := u.n.convert(&u.request, mode, c.now); err != nil {
		u.err = err
	}
}

// compatible is the DLM's table, with the modes from Null to Exclusive both ways.
var compatible = [...]string{"yyyyyy", "yyyyy-", "yyy---", "yy-y--", "yy----", "y-----"}

func conflict(a, b Mode) bool { return compatible[a-Null][b-Null] != 'y' }

// granted checks a grant against what the clients of all nodes are using.
func (c *cluster) granted(u *user) {
	c.grants++
	if !u.n.trusted {
		c.violate("node %d grants without quorum", u.n.id)
	}
	for _, o := range c.nodes {
		for _, other := range slices.Concat(o.clients, o.orphans) {
			if other != u && other.name == u.name && (other.state == holding || other.state == losing) && conflict(u.mode, other.mode) {
				c.violate("node %d holds %s as %v, and node %d as %v", u.n.id, u.name, u.mode, o.id, other.mode)
			}
		}
	}
	if u.mode == Exclusive {
		if u.token <= c.tokens[u.name] {
			c.violate("token %d of %s follows %d", u.token, u.name, c.tokens[u.name])
		}
		c.tokens[u.name] = u.token
	}
}

// act lets a client do something.
func (c *cluster) act(n *node) {
	modes := []Mode{Exclusive, Exclusive, Exclusive, Shared, Shared, Null, ConcurrentRead, ConcurrentWrite, ProtectedWrite}
	mode, i := modes[c.rng.IntN(len(modes))], c.rng.IntN(3)
	if i >= len(n.clients) {
		c.lock(n, string(rune('a'+c.rng.IntN(c.names))), mode, c.rng.IntN(4) == 0)
		return
	}
	switch u, dice := n.clients[i], c.rng.IntN(4); {
	case dice < 2 && u.state == holding && u.want == 0:
		c.convert(u, mode)
	case dice < 2 && u.want != 0:
		n.withdraw(&u.request, errors.New("cancelled"))
	default:
		n.unlock(u)
		n.clients = slices.Delete(n.clients, i, i+1)
	}
}

// fence has n carry out one of its actions, which restarts a machine.
func (c *cluster) fence(n *node) bool {
	for _, a := range n.dueFences() {
		n.fenceSucceeded(a)
		victim := c.nodes[a.Node-1]
		c.stop(victim, cpg.ReasonProcDown)
		victim.orphans, victim.dir.holders = nil, nil
		return true
	}
	return false
}

// runUntilIdle runs without faults until nothing moves.
func (c *cluster) runUntilIdle() {
	for moved := true; moved; {
		moved = false
		for _, n := range c.nodes {
			if n.answers() && !n.delivering {
				c.form(n, everybody)
				moved = true
			}
			if n.answers() {
				n.collect()
				moved = c.order(n, everybody) || c.write(n) || c.fence(n) || moved
			}
		}
	}
}
