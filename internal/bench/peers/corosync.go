package main

import (
	"context"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// corosync is three real nodes with a member of one space on each. The callers are
// on the first.
type corosync struct {
	cluster *ipctest.Cluster
	spaces  []*lock.Space
	group   *cpg.Group
	event   cpg.Event
}

func startCorosync(ctx context.Context) (_ *corosync, err error) {
	// The long token timeout keeps the ring whole while etcd has the cores.
	cluster, err := ipctest.New(ctx, &ipctest.Config{Nodes: 3, Settings: map[string]string{"totem.token": "10000"}})
	if err != nil {
		return nil, err
	}
	c := &corosync{cluster: cluster}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	for _, node := range slices.Backward(cluster.Nodes()) {
		s, err := lock.Join(ctx, "bench", &lock.Config{IPC: *node.IPC()})
		if err != nil {
			return nil, err
		}
		c.spaces = slices.Insert(c.spaces, 0, s)
	}
	if c.group, err = cpg.Join(ctx, "echo", &cpg.Config{IPC: *cluster.Node(1).IPC()}); err != nil {
		return nil, err
	}
	return c, c.lock(ctx, "first")
}

func (c *corosync) lock(ctx context.Context, name string) error {
	h, err := c.spaces[0].Lock(ctx, name, lock.Exclusive)
	if err == nil {
		h.Unlock()
	}
	return err
}

// echo is a bare message from its send to its delivery, for a single caller.
func (c *corosync) echo(ctx context.Context, name string) error {
	err := c.group.Send(ctx, []byte(name))
	for c.event.Kind = 0; err == nil && c.event.Kind != cpg.Message; {
		err = c.group.NextInto(ctx, &c.event)
	}
	return err
}

func (c *corosync) close() {
	for _, s := range c.spaces {
		_ = s.Close()
	}
	if c.group != nil {
		_ = c.group.Close()
	}
	_ = c.cluster.Close()
}
