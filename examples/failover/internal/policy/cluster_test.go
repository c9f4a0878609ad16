package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

// This file simulates machines, daemons and their messages on virtual time.

type cluster struct {
	t      testing.TB
	random *rand.Rand // Without it, each message takes the same time.
	files  map[string]*config.Config
	nodes  cmap.NodeList
	hosts  []*host
	// daemons are those that are alive, and requests are those for locks, oldest first.
	daemons  []*daemon
	requests []*request
	older    map[string]string
	serial   uint64 // for process ids, rings and tokens

	now, began time.Duration // The second is the time of the last command.
	timers     []timer
	log        []string
	// changes counts the starts and stops of resources, and steps the calls of Step.
	changes, steps int
}

type timer struct {
	at time.Duration
	f  func()
}

type host struct {
	name    string
	id      ipc.NodeID
	on, cut bool
	boots   int
	file    *config.Config // the last that a daemon has read
	// faults has "disk full", "disk hung", and a service's name with a fault of its resources.
	faults  map[string]bool
	running map[string]*instance
	stored  map[string]Memory // by the name of the daemon
}

type daemon struct {
	*Node
	name    string
	host    *host
	boots   int // of its host when it started
	member  cpg.Member
	file    *config.Config
	workers map[string]*worker
	out     Output
	sent    []byte
	peers   []cpg.Member
	ring    []ipc.NodeID
	// online is the last state of the lock space that was sent to it, and seen the last that has arrived.
	online, seen []cpg.Member

	joined, abandoned, exiting, dead, frozen, silent, stepDue bool

	backlog []func() // the inputs while it is frozen
	// Reports arrive in order, and so does the news of the lock space. These are the times of the last.
	reportsAt, locksAt time.Duration
	viewAt             time.Duration // when online arrives
	idleSince          time.Duration // see checkLocksAreUsed
}

func newCluster(t testing.TB, nodes int) *cluster {
	c := &cluster{t: t, files: map[string]*config.Config{}, older: map[string]string{}}
	c.setNodes(nodes)
	return c
}

func (c *cluster) setNodes(n int) {
	c.hosts, c.nodes = nil, nil
	for id := range ipc.NodeID(n) {
		h := &host{name: fmt.Sprint("n", uint32(id+1)), id: id + 1, faults: map[string]bool{}, running: map[string]*instance{}, stored: map[string]Memory{}}
		c.hosts, c.nodes = append(c.hosts, h), append(c.nodes, cmap.Node{ID: h.id, Name: h.name})
	}
}

func (c *cluster) note(format string, args ...any) {
	c.log = append(c.log, fmt.Sprintf("%7.1fs ", (c.now-c.began).Seconds())+fmt.Sprintf(format, args...))
}

func (c *cluster) expect(ok bool, format string, args ...any) {
	if !ok {
		c.note("WRONG: "+format, args...)
		c.t.Fatal("\n" + strings.Join(c.log, "\n"))
	}
}

func (c *cluster) after(d time.Duration, f func()) {
	i := sort.Search(len(c.timers), func(i int) bool { return c.timers[i].at > c.now+d })
	c.timers = slices.Insert(c.timers, i, timer{c.now + d, f})
}

func (c *cluster) run(d time.Duration) {
	end := c.now + d
	for len(c.timers) > 0 && c.timers[0].at <= end {
		next := c.timers[0]
		c.now, c.timers = next.at, c.timers[1:]
		next.f()
	}
	c.now = end
}

// about returns d, or in a random test mostly less and sometimes several times as much.
func (c *cluster) about(d time.Duration) time.Duration {
	if c.random == nil {
		return d
	}
	if c.random.IntN(10) == 0 {
		d *= 5
	}
	return 1 + time.Duration(c.random.Int64N(int64(d)))
}

// input gives a daemon an input, and has a step follow.
func (c *cluster) input(d *daemon, f func()) {
	switch {
	case d.dead:
	case d.frozen:
		d.backlog = append(d.backlog, f)
	default:
		if f(); !d.stepDue {
			d.stepDue = true
			c.after(c.about(time.Millisecond), func() { c.step(d) })
		}
	}
}

// send delivers an input after a delay, and behind the last one of its kind.
func (c *cluster) send(d *daemon, last *time.Duration, f func()) {
	delay := 2 * time.Millisecond
	if c.random != nil {
		delay = c.about(60 * time.Millisecond)
	}
	*last = max(*last, c.now+delay)
	c.after(*last-c.now, func() { c.input(d, f) })
}

func (c *cluster) boot(name string, h *host, file *config.Config) {
	c.serial++
	d := &daemon{
		Node: NewNode(h.stored[name]), name: name, host: h, member: cpg.Member{Node: h.id, PID: uint32(c.serial)},
		boots: h.boots, file: file, workers: map[string]*worker{},
	}
	h.on, h.file, c.daemons = true, file, append(c.daemons, d)
	slices.SortFunc(c.daemons, func(a, b *daemon) int { return cmp.Compare(a.name, b.name) })
	c.input(d, func() {
		d.Define(file)
		d.Connect(d.member, c.nodes)
		d.SetOlder(c.older)
	})
	c.regroup()
}

func (c *cluster) end(d *daemon) {
	d.dead, c.daemons = true, slices.DeleteFunc(c.daemons, func(other *daemon) bool { return other == d })
	c.regroup()
}

func (c *cluster) powerOff(h *host) {
	h.on = false
	clear(h.running)
	for _, d := range slices.Clone(c.daemons) {
		if d.host == h {
			c.end(d)
		}
	}
	h.boots++
	c.regroup()
}

// reached returns the daemons that hear one, with itself.
func (c *cluster) reached(d *daemon) []*daemon {
	return slices.DeleteFunc(slices.Clone(c.daemons), func(to *daemon) bool { return to.host != d.host && (to.host.cut || d.host.cut) })
}

// regroup tells the daemons of changes in their group and in the lock space.
func (c *cluster) regroup() {
	var changed []*daemon
	for _, d := range c.daemons {
		var ring []ipc.NodeID
		for _, h := range c.hosts {
			if h == d.host || h.on && !h.cut && !d.host.cut {
				ring = append(ring, h.id)
			}
		}
		if !slices.Equal(ring, d.ring) {
			d.ring = ring
			c.send(d, &d.reportsAt, func() { d.SetRing(ring, c.now) })
		}
		var peers []cpg.Member
		for _, peer := range c.reached(d) {
			peers = append(peers, peer.member)
		}
		if !slices.Equal(peers, d.peers) {
			d.peers, changed = peers, append(changed, d)
			c.send(d, &d.reportsAt, func() { d.Retain(peers) })
		}
	}
	for _, d := range changed {
		d.sent = nil
		c.input(d, func() {})
	}
	c.updateSpace()
}

func (c *cluster) step(d *daemon) {
	if d.stepDue = false; d.dead || d.frozen {
		return
	}
	state := lock.StateGranting
	if slices.ContainsFunc(c.requests, func(r *request) bool { return r.lost }) {
		state = lock.StateWaiting
	}
	d.SetLock(Lock{State: state.String(), Online: d.seen})
	if d.exiting {
		d.Leave("failover is stopping")
	}
	before := d.out
	d.out = d.Step(c.now)
	c.checkStep(d, before)
	for _, e := range d.out.Events {
		c.note("%s %s %s", d.name, e.Service, strings.TrimSuffix(e.Kind+": "+e.Why, ": "))
	}
	for _, a := range d.out.Actions {
		c.act(d, a)
	}
	if d.out.Store != nil {
		c.store(d, Memory{Settings: d.out.Store.Settings, Informed: d.out.Store.Informed})
	}
	c.steerSpace(d)
	c.broadcast(d)
	if wake := d.out.Wake; d.exiting && d.out.Idle {
		c.note("%s exits", d.name)
		c.end(d)
	} else if wake != never && wake != before.Wake {
		c.after(wake-c.now, func() {
			if d.out.Wake == wake {
				c.input(d, func() {})
			}
		})
	}
}

func (c *cluster) broadcast(d *daemon) {
	data, err := json.Marshal(d.out.Report)
	require.NoError(c.t, err)
	if bytes.Equal(data, d.sent) {
		return
	}
	d.sent = data
	r := new(Report)
	require.NoError(c.t, json.Unmarshal(data, r))
	for _, to := range c.reached(d) {
		if to != d {
			c.send(to, &to.reportsAt, func() { to.Receive(r) })
		}
	}
}

func (c *cluster) store(d *daemon, s Memory) {
	c.after(c.about(100*time.Millisecond), func() {
		switch {
		case d.dead:
		case d.host.faults["disk hung"]:
			c.store(d, s)
		case d.host.faults["disk full"]:
			c.input(d, func() { d.Stored(errors.New("no space")) })
		default:
			d.host.stored[d.name] = s
			c.input(d, func() { d.Stored(nil) })
		}
	})
}
