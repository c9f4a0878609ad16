package ipctest

import (
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/sim/model"
)

var errNotSimulated = fmt.Errorf("%w: only a simulated cluster can do that; set Config.Simulated", errors.ErrUnsupported)

// An injector is a nodeBackend that can do what no real daemon can be made to.
type injector interface {
	restartAs(v Version) error
	withDaemon(f func(*model.Node)) error
}

func (n *Node) inject(op string, count int, f func(*model.Node)) error {
	simulated, ok := n.backend.(injector)
	switch {
	case !ok:
		return n.wrap(op, errNotSimulated)
	case count < 0:
		return n.wrap(op, fmt.Errorf("the count cannot be %d", count))
	}
	return n.wrap(op, simulated.withDaemon(f))
}

// DropMessages makes the daemon silently drop the next count cpg messages that
// its clients send, in any group, as a real one can when its send queue is full.
// Messages that were sent before the call are not touched. Nor are those over
// 1,047,552 bytes (64,512 with [Config.SmallFootprint]), which go as fragments that
// the daemon acknowledges.
//
// The count replaces any earlier one: 0 ends the fault, and [math.MaxInt] keeps
// it up. Like the other injected faults, it ends with the daemon, and it is an
// error if none is running. On a real cluster the error wraps
// [errors.ErrUnsupported].
func (n *Node) DropMessages(count int) error {
	return n.inject("drop messages on", count, func(m *model.Node) { m.DropMessages(count) })
}

// RefuseRequests makes the daemon answer TRY_AGAIN to the next count requests of
// the kinds that a busy real one refuses: cpg's join, leave, finalize and
// fragments, and cfg's link status, kill, shutdown, reload and tracking. A
// request that is repeated counts again. The rest is as for [Node.DropMessages].
func (n *Node) RefuseRequests(count int) error {
	return n.inject("refuse requests on", count, func(m *model.Node) { m.RefuseRequests(count) })
}

// SetFlowControl makes the daemon hold back the requests of all its clients, as
// a real one does while its send queue is full, or ends that. Meanwhile it
// accepts connections and delivers events, so it does not count as stalled. The
// errors are those of [Node.DropMessages].
func (n *Node) SetFlowControl(on bool) error {
	return n.inject("set flow control on", 0, func(m *model.Node) { m.SetFlowControl(on) })
}

// DropGroupChanges makes the daemon discard the next count joins and leaves on
// other nodes, in any group, as a real one can just after a merge. A process that
// closes its connection counts as a leave.
//
// After a discarded leave the daemon lists a ghost, and ignores a new join of the
// same process. After a discarded join it misses a member, and delivers no message
// from that node unless it knows another member there. The next ring repairs both.
// The rest is as for [Node.DropMessages].
func (n *Node) DropGroupChanges(count int) error {
	return n.inject("drop group changes on", count, func(m *model.Node) { m.DropGroupChanges(count) })
}

// HoldVerdict makes each new ring that includes this node wait for its quorum
// verdict, as it would for a quorum device, until HoldVerdict(false). It changes
// nothing for the present ring, or without a quorum provider.
//
// All members of a waiting ring report the new members to their groups and quorum
// watchers, and hold back the requests of every service but votequorum. They do not
// count as stalled, and [Cluster.WaitMembers] waits. The verdict follows from the
// nodes' votes as usual. The errors are those of [Node.DropMessages].
func (n *Node) HoldVerdict(hold bool) error {
	return n.inject("hold the verdict on", 0, func(m *model.Node) { m.HoldVerdict(hold) })
}

// RestartAs is [Node.Restart] with another version, which later restarts keep.
// On a real cluster the error wraps [errors.ErrUnsupported].
func (n *Node) RestartAs(v Version) error {
	simulated, ok := n.backend.(injector)
	if !ok {
		return n.wrap("restart", errNotSimulated)
	}
	if err := v.check(); err != nil {
		return n.wrap("restart", err)
	}
	return n.powerOn(func() error { return simulated.restartAs(v) })
}
