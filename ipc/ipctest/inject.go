package ipctest

import (
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/sim/model"
)

var errNotSimulated = fmt.Errorf("%w: only a simulated cluster can do that; set Config.Simulated", errors.ErrUnsupported)

// A Version is a release of corosync that a simulated daemon can imitate.
type Version int

const (
	// Current is the installed corosync in a real cluster, and 3.1.7 in a
	// simulated one.
	Current Version = iota
	// Corosync30 is 3.0.4. It lacks quorum's node lists, and cfg's node status
	// and shutdown questions.
	Corosync30
	// Corosync24 is 2.4.6. It also lacks the statistics map and the reopening
	// of logs. A request that it does not know crashes it, as it would the real
	// one, and makes [Cluster.Close] fail. It names its files in /dev/shm as
	// libqb 1.0.3 does.
	Corosync24
	// Corosync303 is 3.0.3. Unlike 3.0.4, it does not mark the local node in a link's
	// status, and it accepts fewer expected votes than the members have.
	Corosync303
	// Corosync312 is 3.1.2. It reports a node's links without the gaps in their
	// numbers. Like 3.0, it crashes if a connection closes while two clients list
	// that connection's statistics.
	Corosync312
)

// String returns "current", "3.0", "2.4", "3.0.3" or "3.1.2", as for the name of a subtest.
func (v Version) String() string {
	if v.check() != nil {
		return fmt.Sprintf("Version(%d)", int(v))
	}
	return [...]string{"current", "3.0", "2.4", "3.0.3", "3.1.2"}[v]
}

var versions = map[Version]model.Version{
	Current: model.V31, Corosync30: model.V30, Corosync24: model.V24, Corosync303: model.V303, Corosync312: model.V312,
}

func (v Version) check() error {
	if _, ok := versions[v]; !ok {
		return fmt.Errorf("%d is not a Version", int(v))
	}
	return nil
}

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
