package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// forever is the lifetime of a permanent address.
const forever = math.MaxUint32

// An ifAddr is an address of an interface, as the kernel has it.
type ifAddr struct {
	prefix   netip.Prefix
	index    int
	metric   uint32
	lifetime uint32 // the seconds that are left, rounded up
}

// A network renews and watches the addresses of all groups.
type network struct {
	host    *Host
	renewed chan struct{}
	workers sync.WaitGroup

	// queue is where probes, starts and stops wait for mu, so that a renewal waits for only one of them.
	queue sync.Mutex

	mu   sync.Mutex
	conn *rtnetlink // nil until an address needs it
	// held has the addresses that are renewed and watched, and what makes each of them fail.
	held map[*address]context.CancelCauseFunc
}

// list returns the node's addresses. It, hold, release and put need the mutex.
func (n *network) list() (all []ifAddr, err error) {
	if n.conn == nil {
		if n.conn, err = dialRtnetlink(); err != nil {
			return nil, err
		}
		changed := make(chan struct{}, 1)
		n.workers.Go(func() { n.conn.watch(changed) })
		n.workers.Go(func() { n.serve(changed) })
	}
	return n.conn.list()
}

func (n *network) hold(a *address) {
	n.release(a)
	a.failed, n.held[a] = context.WithCancelCause(context.Background())
}

func (n *network) release(a *address) {
	if fail := n.held[a]; fail != nil {
		fail(fmt.Errorf("the address %v is gone", a.prefix))
		delete(n.held, a)
	}
}

// put adds an address or renews it, for the whole seconds that are left of the lease.
func (n *network) put(a *address, e ifAddr) error {
	e.metric = a.mark
	end, seconds := n.host.lease.Load(), uint32(forever)
	if end != child.Never {
		seconds = uint32(min(max(end-child.BootTime(), 0)/time.Second, forever-1))
	}
	if seconds == 0 && e.lifetime <= 1 {
		return errNoLease
	}
	if seconds > 0 {
		if err := n.conn.put(e, seconds); err != nil || !n.host.expired() {
			return err
		}
	}
	// It would outlast the lease, or this process was frozen between its look at the clock and the request.
	return cmp.Or(n.conn.remove(e), errNoLease)
}

func (n *network) serve(changed <-chan struct{}) {
	for {
		select {
		case <-n.renewed:
			if n.host.lease.Load() != 0 { // Before the first lease, a permanent address may be under maintenance.
				n.refresh(true)
			}
		case <-changed:
			n.refresh(false)
		case <-n.host.life.Done():
			n.mu.Lock()
			defer n.mu.Unlock()
			for a := range n.held {
				n.release(a)
			}
			n.conn.close()
			return
		}
	}
}

// refresh fails the addresses that have vanished. It renews the others, or else looks for their carrier.
func (n *network) refresh(renew bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.held) == 0 {
		return
	}
	all, err := n.list()
	if err != nil {
		n.host.log.Warn("the addresses cannot be renewed", "cause", err)
		return
	}
	links := sync.OnceValue(func() []net.Interface { links, _ := net.Interfaces(); return links })
	for a, fail := range n.held {
		switch i := slices.IndexFunc(all, a.owns); {
		case i < 0:
			n.release(a)
		case renew:
			if err := n.put(a, all[i]); err != nil && !errors.Is(err, errNoLease) {
				fail(fmt.Errorf("the address %v cannot be renewed: %w", a.prefix, err))
			}
		default:
			for _, link := range links() {
				if link.Index == all[i].index && link.Flags&net.FlagRunning == 0 {
					fail(fmt.Errorf("the address %v: %s has no carrier", a.prefix, link.Name))
				}
			}
		}
	}
}
