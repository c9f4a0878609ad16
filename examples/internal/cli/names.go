package cli

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// firstListTimeout is how long the first line of output may wait for the names. A
	// daemon that answers at all takes a few milliseconds.
	firstListTimeout = 250 * time.Millisecond
	// debounce is how long further changes are collected, so that one reload causes
	// one refresh.
	debounce = 20 * time.Millisecond
)

// Names labels nodes in output for people. It works in the background and never
// fails: without the node list, a node's label is its id.
type Names struct {
	list    atomic.Pointer[cmap.NodeList]
	first   context.Context // ends when waiting for the first list is over
	stop    context.CancelFunc
	running sync.WaitGroup
}

// WatchNames returns the labels of the cluster that env leads to. They follow
// reloads and restarts of the daemon, until ctx ends.
func WatchNames(ctx context.Context, env *Env) *Names {
	config := QuietIPC(env.IPC)
	n := &Names{}
	n.list.Store(new(cmap.NodeList))
	ctx, n.stop = context.WithCancel(ctx)
	var tried context.CancelFunc
	n.first, tried = context.WithTimeout(ctx, firstListTimeout)
	n.running.Go(func() {
		once := config
		once.NoReconnect = true
		n.refresh(ctx, once)
		tried()
		n.follow(ctx, config)
	})
	return n
}

func (n *Names) follow(ctx context.Context, config ipc.Config) {
	w, err := cmap.Watch(ctx, "nodelist.", &cmap.Config{IPC: config})
	if err != nil {
		return
	}
	defer w.Close()
	for {
		if _, err := w.Next(ctx); err != nil {
			return
		}
		soon, cancel := context.WithTimeout(ctx, debounce)
		for range w.Events(soon) { // one refresh serves them all
		}
		cancel()
		n.refresh(ctx, config)
	}
}

// refresh keeps the old labels until it has new ones.
func (n *Names) refresh(ctx context.Context, config ipc.Config) {
	if list, err := ReadNodes(ctx, config); err == nil {
		n.list.Store(&list)
	}
}

// ReadNodes returns the configured nodes, over a connection of its own.
func ReadNodes(ctx context.Context, config ipc.Config) (cmap.NodeList, error) {
	c, err := cmap.Open(ctx, &config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Nodes(ctx)
}

// List returns the node list, which is shared and may be empty.
func (n *Names) List() cmap.NodeList {
	<-n.first.Done()
	return *n.list.Load()
}

// Node returns a node's label.
func (n *Names) Node(id ipc.NodeID) string { return Escape(n.List().Label(id)) }

// Member returns a member's label, such as "node1/410".
func (n *Names) Member(m Member) string { return fmt.Sprintf("%s/%d", n.Node(m.Node), m.PID) }

// Close frees what WatchNames took.
func (n *Names) Close() {
	n.stop()
	n.running.Wait()
}

// FindNode returns the node that an argument names. It takes an id as it is, since the
// node may have left the configuration.
func FindNode(ctx context.Context, config ipc.Config, name string) (ipc.NodeID, error) {
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return ipc.NodeID(id), nil
	}
	nodes, err := ReadNodes(ctx, config)
	if err != nil {
		return 0, err
	}
	for _, n := range nodes {
		if n.Label() == name {
			return n.ID, nil
		}
	}
	return 0, fmt.Errorf("no configured node is named %q; give a name from corosync.conf, or an id", name)
}
