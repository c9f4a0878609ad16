package resource

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// rtnetlink reads and changes the kernel's addresses.
type rtnetlink struct{ requests, events *netlink.Conn }

func dialRtnetlink() (*rtnetlink, error) {
	requests, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, err
	}
	events, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	if err != nil {
		_ = requests.Close()
		return nil, err
	}
	// Without this filter, each renewal of each address would wake the watcher.
	_ = events.SetBPF([]bpf.RawInstruction{
		{Op: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: uint32(unsafe.Offsetof(unix.NlMsghdr{}.Type))},
		{Op: unix.BPF_JMP | unix.BPF_JEQ, Jf: 1, K: uint32(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, unix.RTM_NEWADDR)))},
		{Op: unix.BPF_RET, K: 0},
		{Op: unix.BPF_RET, K: math.MaxUint32},
	})
	return &rtnetlink{requests, events}, nil
}

func (c *rtnetlink) close() { _, _ = c.requests.Close(), c.events.Close() }

// watch notifies of each change of a link and each removal of an address, until the connection is closed.
func (c *rtnetlink) watch(changed chan<- struct{}) {
	for {
		if _, err := c.events.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		notify(changed)
	}
}

func (c *rtnetlink) list() (all []ifAddr, err error) {
	replies, err := c.requests.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_GETADDR, Flags: netlink.Request | netlink.Dump}, Data: make([]byte, unix.SizeofIfAddrmsg),
	})
	for _, m := range replies {
		if m.Header.Flags&netlink.DumpInterrupted != 0 { // A change may have hidden an address.
			return c.list()
		}
		attrs, err := netlink.NewAttributeDecoder(m.Data[unix.SizeofIfAddrmsg:])
		if err != nil {
			return nil, err
		}
		bits, index := m.Data[1], binary.NativeEndian.Uint32(m.Data[4:])
		e := ifAddr{index: int(index)}
		for attrs.Next() {
			switch kind := attrs.Type(); {
			case kind == unix.IFA_LOCAL, kind == unix.IFA_ADDRESS && !e.prefix.IsValid():
				ip, _ := netip.AddrFromSlice(attrs.Bytes())
				e.prefix = netip.PrefixFrom(ip, int(bits))
			case kind == unix.IFA_CACHEINFO:
				e.lifetime = binary.NativeEndian.Uint32(attrs.Bytes()[unsafe.Offsetof(unix.IfaCacheinfo{}.Valid):])
			case kind == unix.IFA_RT_PRIORITY:
				e.metric = attrs.Uint32()
			}
		}
		all = append(all, e)
	}
	return all, err
}

func (c *rtnetlink) change(kind netlink.HeaderType, flags netlink.HeaderFlags, header []byte, attrs *netlink.AttributeEncoder) error {
	data, err := attrs.Encode()
	if err == nil {
		_, err = c.requests.Execute(netlink.Message{
			Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Acknowledge | flags}, Data: append(header, data...),
		})
	}
	return err
}

// encode returns a struct ifaddrmsg, and the attributes that name the address.
func (e ifAddr) encode() ([]byte, *netlink.AttributeEncoder) {
	header := []byte{unix.AF_INET, byte(e.prefix.Bits()), 0, unix.RT_SCOPE_UNIVERSE}
	if e.prefix.Addr().Is6() {
		header[0], header[2] = unix.AF_INET6, unix.IFA_F_NODAD
	}
	attrs := netlink.NewAttributeEncoder()
	attrs.Bytes(unix.IFA_LOCAL, e.prefix.Addr().AsSlice())
	attrs.Bytes(unix.IFA_ADDRESS, e.prefix.Addr().AsSlice())
	return binary.NativeEndian.AppendUint32(header, uint32(e.index)), attrs
}

func (c *rtnetlink) put(e ifAddr, seconds uint32) error {
	lifetimes := unix.IfaCacheinfo{Valid: seconds, Prefered: seconds} //nolint:misspell // The kernel spells it so.
	if e.prefix.Addr().Is6() {
		lifetimes = unix.IfaCacheinfo{Valid: seconds} // A deprecated address is not chosen as a source.
	}
	header, attrs := e.encode()
	attrs.Uint32(unix.IFA_RT_PRIORITY, e.metric)
	attrs.Do(unix.IFA_CACHEINFO, func() ([]byte, error) { return binary.Append(nil, binary.NativeEndian, lifetimes) })
	return c.change(unix.RTM_NEWADDR, netlink.Create|netlink.Replace, header, attrs)
}

// remove succeeds also if the address or its interface is gone.
func (c *rtnetlink) remove(e ifAddr) error {
	header, attrs := e.encode()
	if err := c.change(unix.RTM_DELADDR, 0, header, attrs); !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}

// promoteSecondaries keeps an interface's other IPv4 addresses in a subnet when the first one goes.
func (c *rtnetlink) promoteSecondaries(index int) error {
	const devconfPromoteSecondaries = 20
	header, attrs := make([]byte, unix.SizeofIfInfomsg), netlink.NewAttributeEncoder()
	binary.NativeEndian.PutUint32(header[4:], uint32(index))
	nest := func(kind uint16, f func(*netlink.AttributeEncoder) error) func(*netlink.AttributeEncoder) error {
		return func(attrs *netlink.AttributeEncoder) error { attrs.Nested(kind, f); return nil }
	}
	attrs.Nested(unix.IFLA_AF_SPEC, nest(unix.AF_INET, nest(unix.IFLA_INET_CONF, func(attrs *netlink.AttributeEncoder) error {
		attrs.Uint32(devconfPromoteSecondaries, 1)
		return nil
	})))
	return c.change(unix.RTM_SETLINK, 0, header, attrs)
}

// permitted tries the privileges, since a capability counts only in the namespace that owns the network.
func (c *rtnetlink) permitted() error {
	if err := c.remove(ifAddr{prefix: netip.PrefixFrom(netip.IPv4Unspecified(), 32)}); err != nil { // No interface has the index 0.
		return fmt.Errorf("adding it needs CAP_NET_ADMIN: %w", err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return fmt.Errorf("announcing it needs CAP_NET_RAW: %w", err)
	}
	return unix.Close(fd)
}
