package sim

import (
	"crypto/rand"
	"errors"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/sim/model"
	"github.com/go-corosync/corosync/internal/wire"
)

const (
	largestRing = 64 << 20
	shmDir      = "/dev/shm"
)

// handshake answers the handshake, and reports whether the client is connected.
func (c *connection) handshake() bool {
	size, ok := accept.ReadHello(c.hello)
	if !ok {
		return false
	}
	var answer wire.Message
	var err error
	switch {
	case !c.admitted():
		err = unix.EACCES
	case size > largestRing:
		err = unix.ENOMEM
	default:
		answer, err = c.makeRings(size)
	}
	if err == nil {
		c.client = c.node.Connect(c.service, int(size))
		c.cluster.connections[c.client] = c
	} else {
		errno := unix.ENOSPC // which is also why touching a new ring faults
		_ = errors.As(err, &errno)
		answer = accept.Refusal(errno)
	}
	return c.send(answer) == len(answer) && err == nil
}

// admitted reports whether the client's user can open the files that it gets.
func (c *connection) admitted() (ok bool) {
	c.withSocket(func(fd int) {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		ok = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	})
	return ok
}

func (c *connection) makeRings(size uint32) (answer wire.Message, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if c.node.Version() == model.V24 { // which comes with libqb 1.0.3
		answer, err = c.rings.CreateFlat(string(c.service), strings.TrimPrefix(c.cluster.shmPrefix, "qb-")+rand.Text(), size)
	} else if c.dir, err = os.MkdirTemp(shmDir, c.cluster.shmPrefix); err == nil {
		answer, err = c.rings.Create(c.dir, size)
	}
	if err == nil {
		c.showFlowControl()
	}
	return answer, err
}
