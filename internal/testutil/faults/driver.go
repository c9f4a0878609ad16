// Package faults puts a test cluster through random faults that a seed decides.
//
//	d := faults.NewDriver(cluster)
//	err := d.Run(ctx, faults.Config{Seed: faults.Seed(t), Faults: 10})
//	err = d.Recover(ctx)
//	t.Log(d.Log())
//
// The seed repeats the faults and their timing, but not the scheduling of the
// daemons and their clients.
package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// shutdownLimit is how long a daemon gets to shut down before it is killed, as
// a service manager would do it.
const shutdownLimit = 10 * time.Second

// An Entry is a step that was taken. It took effect between Began and Ended.
type Entry struct {
	Step
	Began, Ended time.Time
}

// A Log lists the steps that were taken, in order.
type Log []Entry

func (l Log) String() string {
	var b strings.Builder
	for _, e := range l {
		fmt.Fprintf(&b, "%s %s\n", e.Began.Format("15:04:05.000"), e.Step)
	}
	return b.String()
}

// A Driver does things to a cluster whose daemons are all running at first, and
// notes them. Only [Driver.Do] and [Driver.Log] may be called while another method runs.
type Driver struct {
	// Programs takes the steps that freeze and thaw the test's own programs.
	Programs func(Step)

	cluster *ipctest.Cluster

	stepping sync.Mutex // It is held during a step, and guards open.
	// open holds the end of each fault that is in force, by its target.
	open map[ipc.NodeID]Action

	mu  sync.Mutex
	log Log
}

// NewDriver returns a driver that has done nothing yet.
func NewDriver(c *ipctest.Cluster) *Driver {
	return &Driver{cluster: c, open: map[ipc.NodeID]Action{}}
}

// Run carries out the [Plan] for the cluster's nodes. It returns when the last
// fault has ended, which is before the cluster has recovered. A daemon that has
// exited by itself is an error, once a step meets it.
func (d *Driver) Run(ctx context.Context, cfg Config) error {
	var nodes []ipc.NodeID
	for _, n := range d.cluster.Nodes() {
		nodes = append(nodes, n.ID())
	}
	steps, err := Plan(nodes, cfg)
	if err != nil {
		return err
	}
	var last time.Duration
	for _, s := range steps {
		// The pause is measured from the end of the previous step, so that a slow step
		// does not shorten a fault.
		select {
		case <-time.After(s.At - last):
		case <-ctx.Done():
			return ctx.Err()
		}
		last = s.At
		if err := d.Do(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// Do takes one step at once. A fence can power a node off in the middle of a plan, so
// Do leaves out a fault of a node that is off, and the end of a fault that is over.
func (d *Driver) Do(ctx context.Context, s Step) error {
	d.stepping.Lock()
	defer d.stepping.Unlock()
	if end := d.open[s.Node]; s.Action.IsFault() && end == PowerOn || !s.Action.IsFault() && end != s.Action {
		return nil
	}
	began := time.Now()
	if err := d.apply(ctx, s); err != nil {
		return fmt.Errorf("faults: %s: %w", s, err)
	}
	if s.Action.IsFault() {
		d.open[s.Node] = faultSpecs[s.Action].end
	} else {
		delete(d.open, s.Node)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log = append(d.log, Entry{Step: s, Began: began, Ended: time.Now()})
	return nil
}

func (d *Driver) apply(ctx context.Context, s Step) error {
	switch s.Action {
	case Partition:
		return d.cluster.Partition(s.Sides...)
	case OneWayLoss:
		return d.cluster.DropOutgoing(s.Sides[0][0])
	case LongPacketLoss:
		return d.cluster.DropLongPackets(s.Sides[0][0])
	case Heal:
		return d.cluster.Heal()
	case Kill:
		return d.cluster.Node(s.Node).Kill()
	case Terminate:
		return shutDown(ctx, d.cluster.Node(s.Node))
	case PowerOff:
		return d.cluster.Node(s.Node).PowerOff()
	case Restart, PowerOn:
		return d.cluster.Node(s.Node).Restart()
	case ShortStall, LongStall:
		return d.cluster.Node(s.Node).Stop()
	case Continue:
		return d.cluster.Node(s.Node).Continue()
	case ShortFreeze, LongFreeze, ClientFreeze, Thaw:
		d.Programs(s)
		return nil
	default:
		return errors.New("there is no such action")
	}
}

func shutDown(ctx context.Context, n *ipctest.Node) error {
	ctx, cancel := context.WithTimeout(ctx, shutdownLimit)
	defer cancel()
	err := n.Terminate(ctx)
	if err != nil && errors.Is(err, ctx.Err()) {
		_ = n.Kill() // fails only if the daemon has just exited
		return nil
	}
	return err
}

// Recover ends the faults that are in force, and waits until all daemons report one
// membership. After a fault so recent that they have yet to notice it, another
// membership change can follow.
func (d *Driver) Recover(ctx context.Context) error {
	d.stepping.Lock()
	open := maps.Clone(d.open)
	d.stepping.Unlock()
	for _, node := range slices.Sorted(maps.Keys(open)) {
		if err := d.Do(ctx, Step{Action: open[node], Node: node}); err != nil {
			return err
		}
	}
	return d.cluster.WaitMembers(ctx)
}

// Log returns the steps taken so far.
func (d *Driver) Log() Log {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.log)
}
