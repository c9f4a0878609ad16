package node

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/metrics"
)

// staleAfter is the age at which a snapshot no longer counts as the present.
const staleAfter = 20 * renewEvery

// published is what the loop leaves for scrapes, so that neither waits for the other.
type published struct {
	locks    metrics.Locks
	snapshot atomic.Pointer[snapshot]
	failures sync.Map // It has an *atomic.Uint64 for each failure.
}

type snapshot struct {
	at         time.Time
	view       policy.View
	self       cpg.Member
	protection string
}

type failure struct{ service, kind string }

// publish is called by the loop after each step, and with each renewal of the lease.
func (p *process) publish() {
	if p.Metrics == "" {
		return
	}
	view := *p.policy.View()
	view.Reports = maps.Clone(view.Reports) // The reports and the settings are never changed in place.
	p.published.locks.Follow(p.space.Space)
	p.published.snapshot.Store(&snapshot{time.Now(), view, p.peers.self, p.Config.Protection()})
}

// count notes an event, if it is a failure.
func (m *published) count(e policy.Event) {
	if e.Kind == "failed" || e.Kind == "stop-failed" {
		m.counter(e.Service, e.Kind).Add(1)
	}
}

func (m *published) counter(service, kind string) *atomic.Uint64 {
	n, _ := m.failures.LoadOrStore(failure{service, kind}, new(atomic.Uint64))
	return n.(*atomic.Uint64)
}

func (m *published) collect(s metrics.Scrape) {
	now := m.snapshot.Load()
	current := now != nil && time.Since(now.at) < staleAfter
	if s.Bool("failover_up", "Whether the daemon has started, and its loop is running.", current); !current {
		return
	}
	m.locks.Collect(s, "failover", now.protection)
	control.CollectStatus(s, now.view, now.self)
	if own := now.view.Reports[now.self]; own != nil {
		for name := range own.Services {
			s.Counter("failover_service_failures_total", "The failed starts and checks on this node.", m.counter(name, "failed").Load(), "service", name)
			s.Counter("failover_service_stop_failures_total", "The failed stops on this node.", m.counter(name, "stop-failed").Load(), "service", name)
		}
	}
}
