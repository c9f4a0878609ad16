package metrics

import (
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
)

// Locks are the metrics of a daemon's lock space. Their totals go on when the daemon leaves
// that and joins again.
type Locks struct{ latest atomic.Pointer[membership] }

type membership struct {
	space  *lock.Space
	before lock.Stats // the totals of the earlier ones
}

func (m *membership) stats() lock.Stats {
	s := m.space.Stats()
	s.Grants += m.before.Grants
	s.Losses += m.before.Losses
	s.Fences += m.before.Fences
	s.FenceFailures += m.before.FenceFailures
	return s
}

// Follow takes the space that the daemon has joined, once the one before has ended. It ignores nil.
func (l *Locks) Follow(space *lock.Space) {
	switch last := l.latest.Load(); {
	case space == nil:
	case last == nil:
		l.latest.Store(&membership{space: space})
	case last.space != space:
		l.latest.Store(&membership{space, last.stats()})
	}
}

// Collect adds the metrics, whose names begin with that of the daemon.
func (l *Locks) Collect(s Scrape, daemon, protection string) {
	var status lock.Status
	var stats lock.Stats
	if m := l.latest.Load(); m != nil {
		status, stats = m.space.Status(), m.stats()
	}
	s.Gauge(daemon+"_state", "The state of the locks on this node.", 1, "state", status.State.String())
	s.Gauge(daemon+"_protection", "What stops a holder that does not stop by itself.", 1, "kind", protection)
	s.Gauge(daemon+"_lease_remaining_seconds", "The time until this node's lease ends, or 0 without one.", max(0, time.Until(stats.Expiry).Seconds()))
	s.Gauge(daemon+"_locks_held", "The locks that this node holds.", float64(stats.Held))
	s.Gauge(daemon+"_locks_waiting", "The requests of this node that wait.", float64(stats.Waiting))
	s.Counter(daemon+"_locks_granted_total", "The locks that this node has got.", stats.Grants)
	s.Counter(daemon+"_locks_lost_total", "The locks that this node has lost.", stats.Losses)
	s.Gauge(daemon+"_fences_pending", "The nodes that have yet to be fenced.", float64(len(status.Fencing)))
	s.Counter(daemon+"_fences_total", "The fences that this node has carried out.", stats.Fences)
	s.Counter(daemon+"_fence_failures_total", "This node's tries to fence that have failed.", stats.FenceFailures)
}
