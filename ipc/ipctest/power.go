package ipctest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

var errPoweredOff = errors.New("the node is powered off")

// PowerOff does to the node what a fence device does, until [Node.Restart]. It
// does nothing if the node is off already. When it returns:
//
//   - The daemon is gone, and no client of it has been able to leave in good order.
//   - Every program from [Node.Command] is dead, with all its descendants. None has
//     had the time to react.
//   - A configuration from an earlier [Node.IPC] never leads to a daemon again, so the
//     old clients cannot come back after a restart.
//   - [Node.Context] has ended.
//
// Goroutines cannot be killed. Clients in the test process, or in a program from
// [exec.Command], see their daemon crash and go on running. The test
// must take them for dead once [Node.Context] has ended.
func (n *Node) PowerOff() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.poweredOff() {
		return nil
	}
	n.powerOffs++
	dir := n.backend.socketDir()
	dir = fmt.Sprintf("%s.%d", strings.TrimSuffix(dir, filepath.Ext(dir)), n.powerOffs)
	return n.wrap("power off", n.backend.powerOff(dir, func() { n.cancel(errPoweredOff) }))
}

// Context returns a context that ends when the node is powered off or the cluster
// is closed. It stands for the life of the node's processes: give it to the
// goroutines that play them. After a [Node.Restart] that has powered the node on,
// there is a new one.
func (n *Node) Context() context.Context {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ctx
}

// poweredOff needs the node's mutex.
func (n *Node) poweredOff() bool { return errors.Is(context.Cause(n.ctx), errPoweredOff) }

// powerOn calls start, which starts a daemon.
func (n *Node) powerOn(start func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := start()
	if err == nil && n.poweredOff() {
		n.ctx, n.cancel = context.WithCancelCause(context.Background())
	}
	return n.wrap("restart", err)
}

func (n *Node) endContext() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cancel(errClosed)
}
