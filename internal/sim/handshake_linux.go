package sim

import (
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/ring"
	"github.com/go-corosync/corosync/internal/wire"
)

const (
	helloID         = -1
	helloMaxMessage = 16
	helloSize       = 24

	offerTransport  = 24
	offerMaxMessage = 28
	offerPaths      = 40
	offerPathSize   = 4096
	offerSize       = 12328

	sharedMemory = 1
	largestRing  = 64 << 20
	shmDir       = "/dev/shm"
)

// greet answers the handshake, and reports whether the client is connected.
func (c *connection) greet() bool {
	hello := wire.NewReader(c.hello)
	if hello.ID() != helloID {
		return false
	}
	offer, size := wire.NewMessage(helloID, offerSize), hello.U32(helloMaxMessage)
	var err error
	switch {
	case !c.admitted():
		err = unix.EACCES
	case size > largestRing:
		err = unix.ENOMEM
	default:
		err = c.makeRings(offer, int(size))
	}
	if err == nil {
		c.client = c.node.Connect(c.service, int(size))
		c.cluster.connections[c.client] = c
	} else {
		errno := unix.ENOSPC // which is also why touching a new ring faults
		_ = errors.As(err, &errno)
		offer.SetStatus(-int32(errno))
	}
	return c.send(offer) == len(offer) && err == nil
}

// admitted reports whether the client's user can open the files that it gets.
func (c *connection) admitted() (ok bool) {
	c.withSocket(func(fd int) {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		ok = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	})
	return ok
}

func (c *connection) makeRings(offer wire.Message, size int) (err error) {
	defer ring.Guard(debug.SetPanicOnFault(true), &err)
	if c.dir, err = os.MkdirTemp(shmDir, c.cluster.shmPrefix); err != nil {
		return err
	}
	rings := []**ring.Ring{&c.requests, &c.replies, &c.events}
	for i, name := range []string{"request", "response", "event"} {
		path := filepath.Join(c.dir, "qb-"+name+"-"+string(c.service))
		if *rings[i], err = ring.Create(path, size); err != nil {
			return err
		}
		offer.PutString(offerPaths+i*offerPathSize, path)
	}
	offer.PutU32(offerTransport, sharedMemory)
	offer.PutU32(offerMaxMessage, uint32(size))
	c.showFlowControl()
	return nil
}
