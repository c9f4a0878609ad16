package ipctest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/sim"
	"github.com/go-corosync/corosync/internal/sim/model"
)

// simulation is the backend whose daemons are simulated inside this process.
type simulation struct {
	cleaner *cleaner
	cluster *sim.Cluster
	nodes   []*simulatedNode
	closed  atomic.Bool
}

func newSimulation(ctx context.Context, p *plan) (backend, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	cl, err := startCleaner()
	if err != nil {
		return nil, err
	}
	s := &simulation{cleaner: cl}
	tag := fmt.Sprintf("sim-%s-", rand.Text())
	cfg := sim.Config{Links: p.links, Dir: cl.dir, ShmPrefix: "qb-" + tag, SmallFootprint: p.smallFootprint}
	for i, n := range p.nodes {
		cfg.IDs = append(cfg.IDs, n.id)
		s.nodes = append(s.nodes, &simulatedNode{simulation: s, index: i})
		s.nodes[i].version.Store(int32(p.version))
	}
	if err = cl.watchShm("qb-*" + tag + "*"); err == nil {
		s.cluster, err = sim.New(cfg)
	}
	if err == nil {
		err = s.configure(p.settings)
	}
	if err != nil {
		return nil, errors.Join(err, cl.end())
	}
	return s, nil
}

func (s *simulation) node(i int) nodeBackend { return s.nodes[i] }

func (s *simulation) configure(settings settings) error {
	return s.cluster.Do(func(m *model.Cluster) error { return m.Configure(settings) })
}

// change applies a change to the model that cannot fail.
func (s *simulation) change(f func(*model.Cluster)) error {
	return s.cluster.Do(func(m *model.Cluster) error {
		f(m)
		return nil
	})
}

func (s *simulation) partition(sides []int) error {
	return s.change(func(m *model.Cluster) { m.Partition(sides) })
}

func (s *simulation) partitionUnnoticed(sides []int) error {
	return s.change(func(m *model.Cluster) { m.PartitionUnnoticed(sides) })
}

func (s *simulation) notice(indexes []int) error {
	return s.change(func(m *model.Cluster) {
		var nodes []*model.Node
		for _, i := range indexes {
			nodes = append(nodes, m.Nodes()[i])
		}
		m.Notice(nodes...)
	})
}

func (s *simulation) setLink(l link, up bool) error {
	return s.change(func(m *model.Cluster) { m.SetLink(l.a, l.b, l.number, up) })
}

func (s *simulation) heal(map[link]bool) error { return s.change((*model.Cluster).Heal) }

func (s *simulation) close() error {
	s.closed.Store(true)
	return errors.Join(s.cluster.Close(), s.cleaner.end())
}

// A simulatedNode is a node of the simulation.
type simulatedNode struct {
	*simulation
	index   int
	version atomic.Int32 // the Version of its next daemon
}

// withDaemon calls f if a daemon is running.
func (n *simulatedNode) withDaemon(f func(*model.Node)) error {
	return n.cluster.Do(func(m *model.Cluster) error {
		switch node := m.Nodes()[n.index]; {
		case n.closed.Load():
			return errClosed
		case !node.Running():
			return errNotRunning
		default:
			f(node)
			return nil
		}
	})
}

func (n *simulatedNode) socketDir() string { return n.cluster.SocketDir(n.index) }

// command refuses, since the program would look for the host's own corosync.
func (n *simulatedNode) command(ctx context.Context, name string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Err = wrap("prepare a command", fmt.Errorf("%w: a simulated node runs no programs; "+
		"use exec.Command, and pass the program the SocketDir of Node.IPC", errors.ErrUnsupported))
	return cmd
}

func (n *simulatedNode) pid() (pid int) {
	_ = n.withDaemon(func(*model.Node) { pid = os.Getpid() })
	return pid
}

func (n *simulatedNode) log() (text string) {
	_ = n.change(func(m *model.Cluster) { text = m.Nodes()[n.index].Log() })
	return text
}

func (n *simulatedNode) membership() (m membership, err error) {
	err = n.withDaemon(func(node *model.Node) {
		ring, members := node.Ring()
		m = membership{ring: ring.String(), members: members, ready: !node.Syncing()}
	})
	return m, err
}

func (n *simulatedNode) restart() error { return n.restartAs(Version(n.version.Load())) }

func (n *simulatedNode) restartAs(v Version) error {
	n.version.Store(int32(v))
	return n.cluster.Start(n.index, versions[v])
}

func (n *simulatedNode) powerOff(dir string, off func()) error {
	return n.cluster.PowerOff(n.index, dir, off)
}

func (n *simulatedNode) kill() error   { return n.withDaemon((*model.Node).Kill) }
func (n *simulatedNode) stop() error   { return n.withDaemon((*model.Node).Stop) }
func (n *simulatedNode) resume() error { return n.withDaemon((*model.Node).Continue) }

func (n *simulatedNode) terminate(context.Context) error {
	return n.withDaemon((*model.Node).Terminate)
}

func (n *simulatedNode) wait(ctx context.Context) error {
	exited := n.cluster.Exited(n.index)
	if exited == nil {
		return nil
	}
	select {
	case <-exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
