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

// A holding is an address that is renewed and watched.
type holding struct {
	ifAddr
	fail context.CancelCauseFunc
}

// A network renews and watches the addresses of all groups.
type network struct {
	host             *Host
	renewed, changed chan struct{}
	life             context.Context
	end              context.CancelFunc
	workers          sync.WaitGroup

	// queue is where probes, starts and stops wait for mu, so that a renewal waits for only one of them.
	queue sync.Mutex

	mu   sync.Mutex
	conn *rtnetlink // nil until an address needs it
	held map[*address]*holding
}

func (n *network) init(h *Host) {
	n.host, n.held = h, map[*address]*holding{}
	n.renewed, n.changed = make(chan struct{}, 1), make(chan struct{}, 1)
	n.life, n.end = context.WithCancel(context.Background())
}

func (n *network) close() {
	n.mu.Lock()
	for a := range n.held {
		n.release(a)
	}
	if n.conn != nil {
		n.conn.close()
	}
	n.mu.Unlock()
	n.end()
	n.workers.Wait()
}

// list returns the node's addresses. It, hold, release and put need the mutex.
func (n *network) list() (all []ifAddr, err error) {
	if n.conn == nil {
		if n.conn, err = dialRtnetlink(); err != nil {
			return nil, err
		}
		n.workers.Go(func() { n.conn.watch(n.changed) })
		n.workers.Go(n.serve)
	}
	return n.conn.list()
}

func (n *network) hold(a *address, e ifAddr) {
	n.release(a)
	h := &holding{ifAddr: e}
	a.failed, h.fail = context.WithCancelCause(context.Background())
	n.held[a] = h
}

func (n *network) release(a *address) {
	if h := n.held[a]; h != nil {
		h.fail(fmt.Errorf("the address %v is gone", a.prefix))
		delete(n.held, a)
	}
}

// put adds an address or renews it, for the whole seconds that are left of the lease.
func (n *network) put(e ifAddr) error {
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

func (n *network) serve() {
	for {
		select {
		case <-n.renewed:
			if n.host.lease.Load() != 0 { // Before the first lease, a permanent address may be under maintenance.
				n.refresh(true)
			}
		case <-n.changed:
			n.refresh(false)
			n.checkCarrier()
		case <-n.life.Done():
			return
		}
	}
}

// refresh fails the addresses that have vanished, and may renew the others.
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
	for a, h := range n.held {
		if i := slices.IndexFunc(all, a.owns); i < 0 {
			n.release(a)
		} else if renew {
			if err := n.put(all[i]); err != nil && !errors.Is(err, errNoLease) {
				h.fail(fmt.Errorf("the address %v cannot be renewed: %w", a.prefix, err))
			}
		}
	}
}

func (n *network) checkCarrier() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.held) == 0 {
		return
	}
	links, _ := net.Interfaces()
	for _, link := range links {
		for a, h := range n.held {
			if h.index == link.Index && link.Flags&net.FlagRunning == 0 {
				h.fail(fmt.Errorf("the address %v: %s has no carrier", a.prefix, link.Name))
			}
		}
	}
}
