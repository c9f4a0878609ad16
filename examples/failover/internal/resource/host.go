// Package resource starts, monitors and stops what makes up services on one node: OCF
// resource agents, systemd units, addresses and commands. It knows nothing of the cluster.
package resource

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

var errNoLease = errors.New("the lease has run out")

// A Host is what the groups of one process share. Its methods are safe for concurrent use.
type Host struct {
	cluster string
	log     *slog.Logger
	lease   *child.SharedTime // its end: zero before the first, and child.Never while the host is suspended

	// life ends with Close, and so do the goroutines and connections of the parts below.
	life context.Context
	end  context.CancelFunc

	starts, checks slots
	guard          guardian
	network        network
	systemd        systemd
}

// newHost returns a host without a guard, for the guard itself and for [Check].
func newHost(log *slog.Logger, lease *child.SharedTime) *Host {
	n := max(8, 2*runtime.GOMAXPROCS(0))
	h := &Host{log: log, lease: lease, starts: make(slots, n), checks: make(slots, n)}
	h.life, h.end = context.WithCancel(context.Background())
	h.network = network{host: h, renewed: make(chan struct{}, 1), held: map[*address]context.CancelCauseFunc{}}
	return h
}

// NewHost returns a host without a lease. Services of the same name and cluster take turns on a node.
func NewHost(cluster string, log *slog.Logger) (*Host, error) {
	lease, err := child.NewSharedTime()
	if err != nil {
		return nil, err
	}
	released, hold, err := os.Pipe()
	if err != nil {
		_ = lease.File.Close()
		return nil, err
	}
	h := newHost(log, lease)
	h.cluster, h.guard = cluster, guardian{host: h, hold: hold, released: released, orders: map[*Group]order{}}
	return h, nil
}

// Renew sets the end of the lease, with which commands and addresses end. It never blocks.
func (h *Host) Renew(expiry time.Time) {
	now := child.BootTime() // It is read first, so that a pause makes the result earlier.
	h.lease.Store(now + max(time.Until(expiry), 1-now))
	notify(h.network.renewed)
}

// Suspend lifts the lease until the next [Host.Renew]. Addresses become permanent, commands
// last as long as this process, and nothing is stopped when it ends.
func (h *Host) Suspend() {
	h.lease.Store(child.Never)
	h.network.refresh(true)
}

func (h *Host) suspended() bool { return h.lease.Load() == child.Never }
func (h *Host) expired() bool   { return h.lease.Load() <= child.BootTime() }
func (h *Host) leased() bool    { return !h.suspended() && !h.expired() }

// Close is for the end of the process. Unless the host is suspended, the guard then stops
// the groups that are still active and have not been closed.
func (h *Host) Close() {
	h.end()
	h.guard.close()
	h.network.workers.Wait()
	_ = h.lease.File.Close()
}

// slots bound how many actions run at once. They are given in the order of the requests.
type slots chan struct{}

// slotTime is how long an action counts toward the bound. One that takes longer is waiting
// for something other than the processor, and must not hold up the rest.
const slotTime = time.Second

func (s slots) take(ctx context.Context) (release func(), err error) {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	free := sync.OnceFunc(func() { <-s })
	timer := time.AfterFunc(slotTime, free)
	return func() { timer.Stop(); free() }, nil
}

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether ctx has lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// either returns a context that ends with the first of several, and has its cause. It ignores those that are nil.
func either(parent context.Context, others ...context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	for _, other := range others {
		if other = cmp.Or(other, context.Background()); other.Err() != nil {
			cancel(context.Cause(other))
		}
		stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, func() { cancel(nil) }
}
