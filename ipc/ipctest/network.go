package ipctest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/ipc"
)

// Partition splits the network so that only nodes in the same group can talk.
// The nodes that are not named form one more group. It replaces any earlier
// partition. Packets are dropped silently, and clients still reach their daemons.
func (c *Cluster) Partition(groups ...[]ipc.NodeID) error {
	return c.change("partition", func() error {
		sides, err := c.sides(groups)
		if err != nil {
			return err
		}
		return c.backend.partition(sides)
	})
}

// A noticer is a backend that can decide when its daemons notice a partition.
type noticer interface {
	partitionUnnoticed(sides []int) error
	notice(nodes []int) error
}

// PartitionUnnoticed is [Cluster.Partition] as real daemons see it before their
// token timeout: each side goes on reporting the old ring and its quorum, until
// [Cluster.Notice]. So one side can take over while the other still acts.
//
// A side that has not noticed answers its clients and accepts their messages, joins
// and leaves, but delivers none until it has a working ring. It does not notice
// daemons that stop or die either. It does notice a daemon that starts on its side,
// and Partition. After [Cluster.Heal] the old ring goes on if nobody has noticed.
//
// On a real cluster the error wraps [errors.ErrUnsupported].
func (c *Cluster) PartitionUnnoticed(groups ...[]ipc.NodeID) error {
	return c.change("partition", func() error {
		simulated, ok := c.backend.(noticer)
		if !ok {
			return errNotSimulated
		}
		sides, err := c.sides(groups)
		if err != nil {
			return err
		}
		return simulated.partitionUnnoticed(sides)
	})
}

// Notice lets the sides that the given nodes are on notice a partition from
// [Cluster.PartitionUnnoticed], or all sides if there are no ids. Each has its new
// ring when the call returns. On a real cluster the error wraps
// [errors.ErrUnsupported].
func (c *Cluster) Notice(ids ...ipc.NodeID) error {
	return c.change("notice a partition", func() error {
		simulated, ok := c.backend.(noticer)
		if !ok {
			return errNotSimulated
		}
		var nodes []int
		for _, id := range c.orAll(ids) {
			i, err := c.plan.index(id)
			if err != nil {
				return err
			}
			nodes = append(nodes, i)
		}
		return simulated.notice(nodes)
	})
}

// sides returns the side of each node, as a backend takes it.
func (c *Cluster) sides(groups [][]ipc.NodeID) ([]int, error) {
	group := make([]int, len(c.nodes)) // 0 for the nodes not named
	for g, ids := range groups {
		for _, id := range ids {
			i, err := c.plan.index(id)
			if err != nil {
				return nil, err
			}
			if group[i] != 0 {
				return nil, fmt.Errorf("node %d is named twice", id)
			}
			group[i] = g + 1
		}
	}
	sides := make([]int, len(group))
	for i, g := range group {
		sides[i] = slices.Index(group, g)
	}
	return sides, nil
}

// orAll returns ids, or the ids of all nodes if there are none.
func (c *Cluster) orAll(ids []ipc.NodeID) []ipc.NodeID {
	if len(ids) > 0 {
		return ids
	}
	all := make([]ipc.NodeID, len(c.nodes))
	for i, n := range c.nodes {
		all[i] = n.ID()
	}
	return all
}

// A dropper is a backend whose daemons exchange packets.
type dropper interface {
	dropOutgoing(node int, drop bool) error
	dropLong(node int, drop bool) error
}

// DropOutgoing silently drops all that a node sends, until [Cluster.Heal]. It still receives.
// On a simulated cluster the error wraps [errors.ErrUnsupported].
func (c *Cluster) DropOutgoing(id ipc.NodeID) error { return c.drop(id, dropper.dropOutgoing) }

// DropLongPackets silently drops the packets of over 900 bytes to and from a node, as a switch
// with a wrong MTU does, until [Cluster.Heal]. The token still goes round. On a simulated
// cluster the error wraps [errors.ErrUnsupported].
func (c *Cluster) DropLongPackets(id ipc.NodeID) error { return c.drop(id, dropper.dropLong) }

func (c *Cluster) drop(id ipc.NodeID, set func(dropper, int, bool) error) error {
	return c.change("drop packets", func() error {
		network, ok := c.backend.(dropper)
		if !ok {
			return fmt.Errorf("%w: a simulated cluster has no packets", errors.ErrUnsupported)
		}
		i, err := c.plan.index(id)
		if err != nil {
			return err
		}
		c.undrop = append(c.undrop, func() error { return set(network, i, false) })
		return set(network, i, true)
	})
}

// Heal ends the partition and the loss of packets, and restores every link that was cut.
func (c *Cluster) Heal() error {
	return c.change("heal", func() error {
		for ; len(c.undrop) > 0; c.undrop = c.undrop[1:] {
			if err := c.undrop[0](); err != nil {
				return err
			}
		}
		err := c.backend.heal(c.cut)
		if err == nil {
			clear(c.cut)
		}
		return err
	})
}

// Cut silently drops what nodes a and b send to each other's address on one
// link. Links are numbered from 0. Both still reach all other nodes.
// Once their last link is cut, a simulated cluster keeps the one with the lower
// id in its ring.
func (c *Cluster) Cut(a, b ipc.NodeID, link int) error {
	return c.change("cut a link", func() error { return c.setLink(a, b, link, false) })
}

// Restore undoes [Cluster.Cut]. A partition stays in force.
func (c *Cluster) Restore(a, b ipc.NodeID, link int) error {
	return c.change("restore a link", func() error { return c.setLink(a, b, link, true) })
}

func (c *Cluster) setLink(a, b ipc.NodeID, number int, up bool) error {
	i, errA := c.plan.index(a)
	j, errB := c.plan.index(b)
	switch {
	case errA != nil || errB != nil:
		return errors.Join(errA, errB)
	case a == b:
		return fmt.Errorf("node %d has no link to itself", a)
	case number < 0 || number >= c.plan.links:
		return fmt.Errorf("the cluster has no link %d", number)
	}

	l := link{min(i, j), max(i, j), number}
	c.cut[l] = true // for Heal, also if this call gets only halfway
	if err := c.backend.setLink(l, up); err != nil {
		return err
	}
	if up {
		delete(c.cut, l)
	}
	return nil
}

// WaitMembers waits until the given nodes, and no others, have formed one
// membership and are serving clients. Without ids, it waits for all nodes. It
// fails at once if the daemon of one of them is not running.
//
// It goes by what the daemons have logged, and opens no connection to them.
// Just after a fault, real daemons still hold the membership from before it.
func (c *Cluster) WaitMembers(ctx context.Context, ids ...ipc.NodeID) error {
	ids = slices.Compact(slices.Sorted(slices.Values(c.orAll(ids))))
	op := fmt.Sprintf("wait for the members %v", ids)
	for _, id := range ids {
		if _, err := c.plan.index(id); err != nil {
			return wrap(op, err)
		}
	}

	seen := make([]membership, len(ids))
	err := poll(ctx, 10*time.Millisecond, func() (bool, error) {
		formed := true
		for i, id := range ids {
			m, err := c.Node(id).backend.membership()
			if err != nil {
				return false, fmt.Errorf("node %d: %w", id, err)
			}
			seen[i] = m
			formed = formed && m.ready && m.ring == seen[0].ring && slices.Equal(m.members, ids)
		}
		return formed, nil
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		views := make([]string, len(ids))
		for i, m := range seen {
			views[i] = fmt.Sprintf("node %d has %v in ring %q", ids[i], m.members, m.ring)
			if !m.ready {
				views[i] += " and is not ready"
			}
		}
		err = fmt.Errorf("%w (%s)", err, strings.Join(views, "; "))
	}
	return wrap(op, err)
}
