package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// An address that this package adds is marked by its metric, which IPv4 and IPv6 both keep.
// The top byte is markByte, and the others are a hash of the service's name.
const markByte = 0x46

// An address is a floating IP address.
type address struct {
	g      *Group
	prefix netip.Prefix
	device string // or empty
	mark   uint32
	failed context.Context
}

func newAddress(g *Group, r config.Resource) *address {
	return &address{g: g, prefix: r.Address, device: r.Interface, mark: markOf(g.service.Name)}
}

func markOf(service string) uint32 { return markByte<<24 | crc32.ChecksumIEEE([]byte(service))>>8 }

// owns is also true of one that maintenance has left under a name that no process on this node has any more.
func (a *address) owns(e ifAddr) bool {
	return e.prefix.Addr() == a.prefix.Addr() && (e.metric == a.mark || e.metric>>24 == markByte && e.lifetime == forever && !isBound(markAddr(e.metric)))
}

// locked runs f with the node's addresses, while none is renewed.
func (a *address) locked(f func(n *network, all []ifAddr) error) error {
	n := &a.g.host.network
	n.queue.Lock()
	defer n.queue.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	all, err := n.list()
	if err == nil {
		err = f(n, all)
	}
	if err != nil {
		return fmt.Errorf("the address %v: %w", a.prefix, err)
	}
	return nil
}

// locate returns how the address is to be added.
//
// Within a subnet of the node's own, it gets the full prefix length. It then brings no route
// that makes it the source of the node's traffic, and is not a primary address, which takes
// the subnet's others with it when it goes.
func (a *address) locate(all []ifAddr) (ifAddr, error) {
	ip := a.prefix.Addr()
	placed, longest := ifAddr{prefix: a.prefix}, -1
	for _, e := range all {
		if e.metric>>24 != markByte && e.prefix.Addr() != ip && !e.prefix.IsSingleIP() && e.prefix.Overlaps(a.prefix) && e.prefix.Bits() > longest {
			placed.prefix, placed.index, longest = netip.PrefixFrom(ip, ip.BitLen()), e.index, e.prefix.Bits()
		}
	}
	if a.device != "" {
		link, err := net.InterfaceByName(a.device)
		if err != nil {
			return placed, fmt.Errorf("this node has no interface %q", a.device)
		}
		placed.index = link.Index
	} else if placed.index == 0 {
		return placed, errors.New("no interface of this node is in its subnet; correct the address, or name its interface")
	}
	return placed, nil
}

// place returns where the address is or is to be added, and says why it cannot be there now.
func (a *address) place(all []ifAddr) (ifAddr, *net.Interface, error) {
	placed, err := a.locate(all)
	for _, e := range all {
		if a.owns(e) {
			placed, err = e, nil
		} else if e.prefix.Addr() == a.prefix.Addr() {
			return placed, nil, errors.New("this node has it already, and not for this service")
		}
	}
	if err != nil {
		return placed, nil, err
	}
	link, err := net.InterfaceByIndex(placed.index)
	if err == nil && link.Flags&net.FlagRunning == 0 {
		err = fmt.Errorf("%s has no carrier", link.Name)
	}
	return placed, link, err
}

func (a *address) ready(context.Context) error {
	return a.locked(func(n *network, all []ifAddr) error {
		_, _, err := a.place(all)
		return cmp.Or(n.conn.permitted(), err)
	})
}

// probe has a permanent address renewed, so that it gets a lifetime when maintenance ends.
// Any other that it finds is left to expire.
func (a *address) probe(_ context.Context, found state) (state, error) {
	err := a.locked(func(n *network, all []ifAddr) error {
		found = stopped
		if i := slices.IndexFunc(all, a.owns); i < 0 {
			n.release(a)
		} else if found = running; all[i].lifetime == forever && n.held[a] == nil {
			n.hold(a)
			notify(n.renewed)
		}
		return nil
	})
	return found, err
}

func (a *address) start(context.Context) (after state, err error) {
	err = a.locked(func(n *network, all []ifAddr) error {
		placed, link, err := a.place(all)
		if err == nil && placed.prefix.Addr().Is4() && !placed.prefix.IsSingleIP() {
			err = n.conn.promoteSecondaries(placed.index)
		}
		if err != nil {
			return err
		}
		after = active
		if err := n.put(a, placed); err != nil {
			return err
		}
		n.hold(a)
		go a.announce(a.failed, link)
		return nil
	})
	return after, err
}

func (a *address) monitor(context.Context) error { return nil }
func (a *address) failure() context.Context      { return a.failed }

func (a *address) abandon() {
	n := &a.g.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.release(a)
}

func (a *address) stop(context.Context) error {
	a.abandon()
	return a.locked(func(n *network, all []ifAddr) (err error) {
		for _, e := range all {
			if a.owns(e) {
				err = cmp.Or(err, n.conn.remove(e))
			}
		}
		return err
	})
}

// announce tells the neighbours where the address is, several times, since a packet may be lost.
func (a *address) announce(held context.Context, link *net.Interface) {
	if len(link.HardwareAddr) != 6 {
		return
	}
	send := sendAdvertisement
	if a.prefix.Addr().Is4() {
		send = sendARP
	}
	var err error
	for _, pause := range []time.Duration{0, 50 * time.Millisecond, 250 * time.Millisecond, time.Second, 2 * time.Second} {
		if !sleep(held, pause) || a.g.host.expired() {
			return
		}
		err = send(link, a.prefix.Addr())
	}
	if err != nil && held.Err() == nil {
		a.g.log.Warn(fmt.Sprintf("the address %v could not be announced", a.prefix), "cause", err)
	}
}

func sendARP(link *net.Interface, ip netip.Addr) error {
	client, err := arp.Dial(link)
	if err != nil {
		return err
	}
	defer client.Close()
	everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	packet, err := arp.NewPacket(arp.OperationRequest, link.HardwareAddr, ip, everyone, ip)
	if err != nil {
		return err
	}
	return client.WriteTo(packet, everyone)
}

func sendAdvertisement(link *net.Interface, ip netip.Addr) error {
	byIndex := *link // The package net remembers a name's index, also after the interface has been made anew.
	byIndex.Name = strconv.Itoa(link.Index)
	conn, _, err := ndp.Listen(&byIndex, ndp.Addr(ip.String()))
	if err != nil {
		return err
	}
	defer conn.Close()
	// A neighbour drops its routes through an address that is said not to be a router's.
	forwarding, _ := os.ReadFile("/proc/sys/net/ipv6/conf/" + link.Name + "/forwarding")
	return conn.WriteTo(&ndp.NeighborAdvertisement{
		Router: string(forwarding) == "1\n", Override: true, TargetAddress: ip,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: link.HardwareAddr}},
	}, nil, netip.IPv6LinkLocalAllNodes())
}
