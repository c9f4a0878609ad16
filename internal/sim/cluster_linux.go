package sim

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/go-corosync/corosync/internal/sim/model"
	"github.com/go-corosync/corosync/ipc"
)

// ErrClosed is the error of Start after Close.
var ErrClosed = errors.New("the cluster is closed")

// Config describes a cluster.
type Config struct {
	IDs   []ipc.NodeID
	Links int
	// Dir is where the nodes' socket directories are made.
	Dir string
	// ShmPrefix begins the name of all that the cluster makes in /dev/shm.
	// Clients want it to begin with "qb-". A daemon that plays corosync 2.4 inserts
	// the names of the service and the ring after that "qb-". The caller removes what
	// crashed daemons leave there, and Dir.
	ShmPrefix string
	// SmallFootprint imitates daemons that were built for a small memory footprint.
	SmallFootprint bool
}

// A Cluster serves a [model.Cluster]. Its methods are safe for concurrent use.
type Cluster struct {
	shmPrefix string
	running   sync.WaitGroup

	mu          sync.Mutex
	dirs        []string // by node
	model       *model.Cluster
	processes   map[*model.Node]*process
	connections map[*model.Client]*connection
	toNotify    []*connection // the connections that have new events
	closed      bool
}

// New returns a cluster whose daemons are all down.
func New(cfg Config) (*Cluster, error) {
	c := &Cluster{
		shmPrefix:   cfg.ShmPrefix,
		model:       model.New(cfg.IDs, cfg.Links),
		processes:   map[*model.Node]*process{},
		connections: map[*model.Client]*connection{},
	}
	c.model.SetSmallFootprint(cfg.SmallFootprint)
	for i := range cfg.IDs {
		c.dirs = append(c.dirs, filepath.Join(cfg.Dir, fmt.Sprintf("node%d", i+1)))
		if err := os.Mkdir(c.dirs[i], 0o755); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// SocketDir returns the directory of a node's sockets.
func (c *Cluster) SocketDir(node int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dirs[node]
}

// PowerOff kills a node's daemon, if it has one, and renames its socket directory
// to dir. It calls off at a moment when no client can reach any daemon.
func (c *Cluster) PowerOff(node int, dir string, off func()) error {
	return c.Do(func(m *model.Cluster) error {
		if c.closed {
			return ErrClosed
		}
		off()
		if n := m.Nodes()[node]; n.Running() {
			n.Kill()
			c.apply()
		}
		if err := os.Rename(c.dirs[node], dir); err != nil {
			return err
		}
		c.dirs[node] = dir
		return nil
	})
}

// Do calls f, which may read and change the model but starts no daemon. What
// clients have handed to their daemons before Do is served before f, and what f
// makes the daemons send is on its way to the clients when Do returns.
func (c *Cluster) Do(f func(*model.Cluster) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catchUp()
	defer c.catchUp() // serves the requests that f has unblocked
	defer c.apply()
	return f(c.model)
}

// Start starts a daemon on a node, after killing the present one. It serves
// clients when Start returns.
func (c *Cluster) Start(node int, v model.Version) error {
	return c.Do(func(m *model.Cluster) error {
		if c.closed {
			return ErrClosed
		}
		n := m.Nodes()[node]
		if n.Running() {
			n.Kill()
			c.apply()
		}
		if err := n.Start(v); err != nil {
			return err
		}
		p := &process{cluster: c, node: n, exited: make(chan struct{})}
		c.processes[n] = p
		err := p.listen(c.dirs[node])
		if err != nil {
			n.Kill()
		}
		return err
	})
}

// Exited returns a channel that is closed once the node's present daemon is
// gone, or nil if it has none.
func (c *Cluster) Exited(node int) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.processes[c.model.Nodes()[node]]; p != nil {
		return p.exited
	}
	return nil
}

// Close kills all daemons at once, and waits for their goroutines. It returns what
// clients have done that would have crashed a real daemon.
func (c *Cluster) Close() error {
	defer c.running.Wait()
	return c.Do(func(m *model.Cluster) error {
		c.closed = true
		// The processes end first, so that no client sees the ring fall apart.
		for _, p := range c.processes {
			p.end(model.Crash)
		}
		for _, n := range m.Nodes() {
			if n.Running() {
				n.Kill()
			}
		}
		m.TakeEffects()
		return m.Misuse()
	})
}

// catchUp serves all that waits, without waiting for the connections' goroutines.
func (c *Cluster) catchUp() {
	for _, n := range c.model.Nodes() {
		if p := c.processes[n]; p != nil {
			p.catchUp()
		}
	}
}

// apply carries out the model's effects.
func (c *Cluster) apply() {
	c.dispatch()
	for _, conn := range c.toNotify {
		conn.flush()
	}
	c.toNotify = nil
}

// dispatch carries out the effects but sends no notifications, so that a batch of
// events needs only one write to each socket.
func (c *Cluster) dispatch() {
	for _, e := range c.model.TakeEffects() {
		conn, p := c.connections[e.Client], c.processes[e.Node]
		switch {
		case e.Kind == model.Reply && conn != nil:
			conn.reply(e.Message)
		case e.Kind == model.Event && conn != nil:
			conn.event(e.Message)
		case e.Kind == model.SetTimer:
			p.setTimer(e.After)
		case e.Kind == model.Crash, e.Kind == model.Exit:
			p.end(e.Kind)
		}
	}
}
