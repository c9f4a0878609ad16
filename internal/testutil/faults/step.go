package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

// shutdownLimit is how long a daemon gets to shut down before it is killed, as
// a service manager would do it.
const shutdownLimit = 10 * time.Second

const clock = "15:04:05.000"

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
		fmt.Fprintf(&b, "%s %s\n", e.Began.Format(clock), e.Step)
	}
	return b.String()
}

// Do takes one step at once. A fence can power a node off in the middle of a plan, so
// Do leaves out a fault of a node that is off, and the end of a fault that is over. A daemon
// that has exited by itself fails the round, once a step meets it.
func (r *Round) Do(s Step) (taken bool) {
	r.stepping.Lock()
	defer r.stepping.Unlock()
	if end := r.open[s.Node]; r.Ctx.Err() != nil || s.Action.IsFault() && end == PowerOn || !s.Action.IsFault() && end != s.Action {
		return false
	}
	began := time.Now()
	if h := r.hosts[s.Node]; h != nil {
		h.Do(s.Action)
	}
	if err := r.apply(s); err != nil {
		r.Fail(fmt.Errorf("faults: %s: %w", s, err))
	}
	if r.AfterStep != nil {
		r.AfterStep(s)
	}
	r.open[s.Node] = faultSpecs[s.Action].end
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, Entry{Step: s, Began: began, Ended: time.Now()})
	return true
}

func (r *Round) apply(s Step) error {
	switch c := r.Cluster; s.Action {
	case Partition: // The last side is the rest, and so has corosync-qnetd.
		return c.Partition(s.Sides[:len(s.Sides)-1]...)
	case OneWayLoss:
		return c.DropOutgoing(s.Sides[0][0])
	case LongPacketLoss:
		return c.DropLongPackets(s.Sides[0][0])
	case Heal:
		return c.Heal()
	case Kill:
		return c.Node(s.Node).Kill()
	case Terminate:
		return shutDown(r.Ctx, c.Node(s.Node))
	case PowerOff:
		return c.Node(s.Node).PowerOff()
	case Restart, PowerOn:
		return c.Node(s.Node).Restart()
	case ShortStall, LongStall, NodeFreeze:
		return c.Node(s.Node).Stop()
	case Continue, NodeThaw:
		return c.Node(s.Node).Continue()
	}
	return nil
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

// Log returns the steps taken so far.
func (r *Round) Log() Log {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.log)
}
