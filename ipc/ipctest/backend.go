package ipctest

import (
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/go-corosync/corosync/ipc"
)

var (
	errClosed     = errors.New("the cluster is closed")
	errNotRunning = errors.New("the daemon is not running")
)

// A backend is one kind of cluster. It numbers nodes by their place in the
// plan, and is given only arguments that were checked. [Cluster] makes one call
// at a time to its methods other than node, and none after close.
type backend interface {
	node(i int) nodeBackend
	// configure replaces what the daemons read when they start or reload.
	configure(s settings) error
	// partition lets nodes talk only if they have the same side, which is less
	// than the number of nodes.
	partition(sides []int) error
	setLink(l link, up bool) error
	// heal ends the partition, and restores the links that are cut.
	heal(cut map[link]bool) error
	close() error
}

// A link is one of the paths between two nodes, with a < b.
type link struct{ a, b, number int }

// A nodeBackend is one node of a backend. It is safe for concurrent use, also
// after the backend was closed.
type nodeBackend interface {
	socketDir() string
	command(ctx context.Context, name string, args []string) *exec.Cmd
	pid() int
	log() string
	// membership fails with errNotRunning if there is no daemon.
	membership() (membership, error)

	restart() error
	kill() error
	// powerOff ends all that runs on the node, and renames its socket directory to
	// dir. It calls off once no client can reach the daemon any more.
	powerOff(dir string, off func()) error
	stop() error
	resume() error
	terminate(ctx context.Context) error
	wait(ctx context.Context) error
}

// A membership is what one daemon last knew of the cluster.
type membership struct {
	ring    string
	members []ipc.NodeID // sorted
	ready   bool         // the services have synchronised on this ring
}

// poll calls f until it reports that it is done, or fails.
func poll(ctx context.Context, interval time.Duration, f func() (done bool, err error)) error {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		if done, err := f(); done || err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
