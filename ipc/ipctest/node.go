package ipctest

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"sync"

	"github.com/go-corosync/corosync/ipc"
)

// A Node is one machine of a cluster. It outlives its daemon. Its methods are
// safe for concurrent use.
type Node struct {
	plan    nodePlan
	backend nodeBackend

	mu        sync.Mutex // held while the power changes
	ctx       context.Context
	cancel    context.CancelCauseFunc
	powerOffs int
}

func newNode(plan nodePlan, backend nodeBackend) *Node {
	n := &Node{plan: plan, backend: backend}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	return n
}

// ID returns the node's id. If the node list gives none, that is the id which
// corosync derives from the address.
func (n *Node) ID() ipc.NodeID { return n.plan.id }

// Name returns the node's name, which is empty if the node list gives none.
func (n *Node) Name() string { return n.plan.name }

// Addrs returns the node's address on each link. They can be reached only from
// the cluster's nodes.
func (n *Node) Addrs() []netip.Addr { return slices.Clone(n.plan.addrs) }

// IPC returns a new configuration that leads to this node's daemon, from the
// test process and from any program that it starts. It stays good across
// restarts, but not across [Node.PowerOff].
//
// It does not work with [Config.AbstractSockets], [Config.ShmSize] or a real
// daemon's socket transport. Run the client through [Node.Command] then.
func (n *Node) IPC() *ipc.Config { return &ipc.Config{SocketDir: n.backend.socketDir()} }

// PID returns the process id of the daemon, or 0 if it is not running. For a
// simulated daemon it is that of this process, so send it no signals.
func (n *Node) PID() int { return n.backend.pid() }

// Log returns what the node's daemons have logged, over all restarts. It works
// after the cluster was closed.
func (n *Node) Log() string { return n.backend.log() }

// Command is [exec.CommandContext] for a program that is to run on this node.
// There it finds the node's daemon without being told where: that holds for this
// library, for the C libraries and for tools such as corosync-cpgtool. A name
// without a slash is looked up in PATH, and then in the sbin directories.
//
// Set the command's Dir, Env and files as usual, but leave its Path and Args.
// Its Process is the program itself. The program sees the host's processes and
// files, and takes itself for root. The node has its own host name, network,
// /run and /etc/corosync. In /tmp it shares with the host the files and
// directories that exist when Command is called, and all that is later put in
// those directories.
//
// What a program creates in /var/lib itself is the node's own too, and outlasts
// [Node.Restart] and [Node.PowerOff]. The entries that the host has there are
// shared, except those of this module's lockd and failover.
//
// On a simulated node the command fails to start, with [errors.ErrUnsupported].
// Use [exec.Command] there, and pass the program the SocketDir of [Node.IPC].
func (n *Node) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	n.mu.Lock()
	defer n.mu.Unlock()
	cmd := n.backend.command(ctx, name, args)
	if cmd.Err == nil && n.poweredOff() {
		cmd.Err = wrap("prepare a command", errPoweredOff)
	}
	return cmd
}

// Kill crashes the daemon with SIGKILL, and returns once it is gone. What it
// had in /dev/shm stays there until the cluster is closed. It is an error if
// the daemon is not running, as it is for Terminate, Stop and Continue.
func (n *Node) Kill() error { return n.wrap("kill", n.backend.kill()) }

// Terminate shuts the daemon down in good order with SIGTERM, and returns once
// it is gone. A stopped daemon is continued first.
func (n *Node) Terminate(ctx context.Context) error {
	return n.wrap("terminate", n.backend.terminate(ctx))
}

// Stop freezes the daemon with SIGSTOP, as if it were not being scheduled, and
// returns once it stands still. In a simulated cluster the other nodes go on
// without it at once, while its own clients notice after their StallTimeout.
func (n *Node) Stop() error { return n.wrap("stop", n.backend.stop()) }

// Continue lets a stopped daemon run again.
func (n *Node) Continue() error { return n.wrap("continue", n.backend.resume()) }

// Restart starts a new daemon, after killing the present one if there is one.
// It does not wait for a real daemon to serve clients; [Cluster.WaitMembers] does.
// A node that was powered off is powered on again.
func (n *Node) Restart() error { return n.powerOn(n.backend.restart) }

// Wait waits until the daemon has exited, for whatever reason: another node may
// have told it to, for example. It returns at once if none is running.
func (n *Node) Wait(ctx context.Context) error { return n.wrap("wait for", n.backend.wait(ctx)) }

func (n *Node) wrap(op string, err error) error {
	return wrap(fmt.Sprintf("%s node %d", op, n.ID()), err)
}
