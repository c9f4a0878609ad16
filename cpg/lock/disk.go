package lock

import (
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the methods of machine that decide what [Config.Dir] must hold.

// tokenReserve is how far the mark is set above the tokens in use. It is written again
// when half of that is used up, so only the first grants of a view wait for it. It is
// no more than a second of the clock, since tokens that run ahead of the clock would
// fall in a view that has no mark.
const tokenReserve = 1 << tickBits

// A saved is the content of the directory, which outlives the process.
type saved struct {
	// mark is at least as high as each token that this member has handed out.
	mark uint64
	// holders is the record: the nodes that may have holders or are yet to be fenced,
	// sorted. It is never changed in place.
	holders []ipc.NodeID
	// origin is that of the views that the record was written in.
	origin uint64
}

// A disk is what the machine knows of its directory.
type disk struct {
	enabled bool
	found   saved // at the start; the record is cleared by the first quorate view
	wanted  saved
	due     bool // wanted has changed since the last write began

	// These are on the disk, and the write under way does not take them away.
	mark     uint64
	recorded bool // the record names this node

	active  []bool   // the owners that have been granted a lock since the last trim
	delayed []uint64 // the requests whose grants wait for a write
}

func newDisk(found saved) disk {
	return disk{enabled: true, found: found, wanted: found, mark: found.mark}
}

// addFoundMark makes a quorate view's tokens start above those from before this process
// began. Join has waited for the clock to pass a mark that was just ahead of it, so this
// matters only if the ring sequence or the clock has gone back.
func (m *machine) addFoundMark(s *state, v *view.View) {
	if mark := m.disk.found.mark; v.Quorate && mark > floor(v.Ring.Seq, s.clock.Truncate(time.Microsecond)) {
		s.token = max(s.token, mark)
	}
}

// untilClockPasses returns how long it takes the clock to pass a mark that is ahead of it
// by no more than its reserve, as after a crash, and otherwise 0. Starting above the mark
// at once would put the tokens further ahead of the clock with each restart, and a member
// without the mark would then hand out lower ones.
func untilClockPasses(mark uint64, now time.Time) time.Duration {
	ahead := (mark - ticks(now)) % (1 << laterRingBits) // The ring's part is a multiple of that.
	if mark == 0 || ahead > 2*tokenReserve {
		return 0
	}
	return time.Duration(ahead+2) * time.Second >> tickBits
}

// closeMark lowers the mark to the last token, since no further token will be handed out.
func (m *machine) closeMark() {
	d := &m.disk
	if exact := max(d.found.mark, m.table.token); exact < d.wanted.mark {
		d.wanted.mark, d.due = exact, true
	}
}

// addFoundRecord hands over the nodes that may still have holders from before this
// process began. As suspects, they count only if no member has an earlier state.
func (m *machine) addFoundRecord(s *state) {
	for _, node := range m.disk.found.holders {
		if node == m.self.Node {
			s.recordedIn = m.disk.found.origin
		}
		if s.fenceState.Stamp == (fence.Stamp{}) {
			s.fenceState.Suspects = append(slices.Clip(s.fenceState.Suspects), view.Member{Member: cpg.Member{Node: node}})
		}
	}
}

// noteHolder is called for each grant to any member.
func (m *machine) noteHolder(owner int) {
	if d := &m.disk; d.enabled && m.view.Quorate {
		m.reserveTokens()
		if !d.active[owner] {
			d.active[owner] = true
			m.setRecord(append(slices.Clip(d.wanted.holders), m.owners[owner].Node))
		}
	}
}

func (m *machine) reserveTokens() {
	if d := &m.disk; d.enabled && m.table.token+tokenReserve/2 > d.wanted.mark {
		d.wanted.mark, d.due = m.table.token+tokenReserve, true
	}
}

// trimRecord takes the nodes out of the record that have been idle since the last call.
func (m *machine) trimRecord() {
	if !m.disk.enabled {
		return
	}
	nodes := nodesOf(m.fenceState.Pending)
	for i, owner := range m.owners {
		if m.table.holding[i] > 0 || m.disk.active[i] {
			nodes = append(nodes, owner.Node)
		}
	}
	clear(m.disk.active)
	m.setRecord(nodes)
}

// closeRecord takes this node out of the record if it has no holders. With a leave,
// the program has promised that, and the other members answer for the other nodes.
func (m *machine) closeRecord(node ipc.NodeID, leave bool) {
	d := &m.disk
	nodes := slices.Concat(d.found.holders, nodesOf(m.fenceState.Pending))
	for _, n := range d.wanted.holders {
		if !leave && (n != node || m.held > 0) {
			nodes = append(nodes, n)
		}
	}
	if d.enabled {
		m.setRecord(nodes)
	}
}

// setRecord takes over the memory of nodes.
func (m *machine) setRecord(nodes []ipc.NodeID) {
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	w, origin := &m.disk.wanted, m.origin
	if len(m.disk.found.holders) > 0 || origin == 0 {
		origin = w.origin // No series of views has taken note of the record yet.
	}
	if !slices.Equal(nodes, w.holders) || len(nodes) > 0 && origin != w.origin {
		w.holders, w.origin, m.disk.due = nodes, origin, true
	}
}

// isOnDisk reports whether the directory has the record and the mark that a grant to this
// member needs. If not, the grant is passed on after the write.
func (m *machine) isOnDisk(c *claim) bool {
	d := &m.disk
	if !d.enabled || d.recorded && c.token <= d.mark {
		return true
	}
	d.delayed, d.due = append(d.delayed, c.id), true
	return false
}

// beginWrite returns what is to be written, if that is due.
func (m *machine) beginWrite() (s saved, due bool) {
	d := &m.disk
	due, d.due = d.due, false
	d.recorded = d.recorded && slices.Contains(d.wanted.holders, m.self.Node)
	return d.wanted, due
}

// endWrite takes the outcome of a write. If it has failed, so do the requests that
// have waited for it.
func (m *machine) endWrite(s saved, err error) {
	d := &m.disk
	if err == nil {
		d.mark, d.recorded = s.mark, slices.Contains(s.holders, m.self.Node)
	}
	delayed := d.delayed
	d.delayed = nil
	for _, id := range delayed {
		switch r, c := m.requests[id], m.ownClaim(id); {
		case r == nil, c == nil:
		case err != nil:
			m.withdraw(r, err)
		case m.running: // or else the next view decides afresh
			m.inform(c)
		}
	}
}
