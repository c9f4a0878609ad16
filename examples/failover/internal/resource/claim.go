package resource

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// claimAddr must stay as it is, since it also keeps out the guard of an earlier release.
func (g *Group) claimAddr() *net.UnixAddr {
	return &net.UnixAddr{Name: fmt.Sprintf("@go-corosync/resource/%x", sha256.Sum256([]byte(g.host.cluster+"\x00"+g.service.Name)))}
}

// markAddr is bound while a process has the service whose addresses have that mark.
func markAddr(mark uint32) *net.UnixAddr {
	return &net.UnixAddr{Name: fmt.Sprintf("@go-corosync/address/%x", mark)}
}

func isBound(addr *net.UnixAddr) bool {
	socket, err := net.DialUnix("unixgram", nil, addr)
	return err == nil && socket.Close() == nil
}

// claimName makes sure that no other process or guard on this node has the service, so that
// none stops what another has started. The claim is an abstract socket name, which the
// kernel frees with its last holder. A service that has only commands needs none.
func (g *Group) claimName() error {
	hasAddress := slices.ContainsFunc(g.service.Resources, func(r config.Resource) bool { return r.Address.IsValid() })
	if g.claim != nil || !hasAddress && !g.service.NeedsStop() {
		return nil
	}
	socket, err := net.ListenUnixgram("unixgram", g.claimAddr())
	if errors.Is(err, syscall.EADDRINUSE) {
		return errors.New("another process on this node runs or stops a service of this name")
	} else if err != nil {
		return err
	}
	defer socket.Close()
	if g.claim, err = socket.File(); err == nil && hasAddress {
		g.marker, _ = net.ListenUnixgram("unixgram", markAddr(markOf(g.service.Name))) // Two names can have one mark.
	}
	return err
}

// freeName also waits a while for the copies of the claim that the guard and a new child may still have.
func (g *Group) freeName() {
	if g.claim == nil {
		return
	}
	_ = g.claim.Close()
	if g.marker != nil {
		_ = g.marker.Close()
	}
	g.claim, g.marker = nil, nil
	for began := time.Now(); time.Since(began) < 2*time.Second && isBound(g.claimAddr()); {
		time.Sleep(5 * time.Millisecond)
	}
}
