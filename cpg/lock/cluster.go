package lock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// This file asks corosync what a member needs to know beside the views.

const (
	// askLimit bounds a question during an exchange, for which all members wait.
	askLimit = time.Second
	// readEvery is how often the timeouts are read. They are under several prefixes, and a
	// watcher for each would cost a connection.
	readEvery = 2 * time.Second
)

// readCluster reads corosync's timeouts, and with nodes its node list and two_node too.
func (s *Space) readCluster(ctx context.Context, nodes bool) error {
	var failure error
	get := func(key string) cmap.Value {
		v, err := s.cmap.Get(ctx, key)
		if !errors.Is(err, ipc.CodeNotExist) {
			failure = cmp.Or(failure, err)
		}
		return v
	}
	// Corosync stores a setting that it does not know as text.
	number := func(key string, byDefault uint64) uint64 {
		if n, err := strconv.ParseUint(get(key).String(), 10, 32); err == nil {
			return n
		}
		return byDefault
	}
	token := number("runtime.config.totem.token", 3000)
	outage := token + number("runtime.config.totem.consensus", token+token/5)
	device := get("quorum.device.model").Type() != 0
	if device {
		outage += number("quorum.device.sync_timeout", 30000)
	}
	var twoNode bool
	var list cmap.NodeList
	if nodes && failure == nil {
		list, failure = s.cmap.Nodes(ctx)
	}
	if nodes && failure == nil {
		twoNode, failure = s.readTwoNode(ctx)
	}
	if failure != nil {
		return failure
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cluster.Outage, s.cluster.QuorumDevice = time.Duration(outage)*time.Millisecond, device; nodes {
		s.cluster.Nodes, s.cluster.TwoNode = make([]ipc.NodeID, len(list)), twoNode
		for i, n := range list {
			s.cluster.Nodes[i], s.names[n.ID] = n.ID, n.Label()
		}
	}
	s.core.Configure(s.cluster)
	return nil
}

// readTwoNode asks for what is in force, which need not be what the configuration says.
func (s *Space) readTwoNode(ctx context.Context) (bool, error) {
	config := s.quietIPC()
	c, err := votequorum.Open(ctx, &config)
	if err != nil {
		return false, err
	}
	defer c.Close()
	info, err := c.Info(ctx, 0)
	return info.Flags.Has(votequorum.TwoNode), err
}

func (s *Space) followCluster() {
	for {
		select {
		case <-time.After(readEvery):
			ctx, cancel := context.WithTimeout(s.ctx, askLimit/2) // An exchange may be waiting for the connection.
			_ = s.readCluster(ctx, false)                         // The last reading stands.
			cancel()
		case <-s.ctx.Done():
			return
		}
	}
}

// rereadCluster reads the configuration again before a view for which a reload can make a
// difference. If the daemon does not answer, the last reading stands.
func (s *Space) rereadCluster(v *view.View, remembers bool) error {
	alone := len(v.Nodes) == 1
	if !v.Quorate || remembers && !alone {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, askLimit)
	defer cancel()
	_ = s.readCluster(ctx, true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if alone && s.cluster.TwoNode && s.config.Fence == nil {
		return ErrFenceRequired
	}
	return nil
}

// memberGroupName returns the name of a second group, which every member of a space
// joins and in which nothing is sent. By it a newcomer can tell a frozen member,
// which may hold locks, from a program that only listens to the space's group.
func memberGroupName(name string) string { return "go-corosync/lock/" + spaceID(name) }

// findFrozen returns those of the left-out processes that are members of the space. If the
// daemon does not answer, all count as members.
func (s *Space) findFrozen(excluded []cpg.Member) []cpg.Member {
	if len(excluded) == 0 {
		return nil
	}
	for range 3 { // One pause of this process must not get a listener's node fenced.
		if members, err := s.readMemberGroup(); err == nil {
			return slices.DeleteFunc(members, func(m cpg.Member) bool { return !slices.Contains(excluded, m) })
		}
	}
	return excluded
}

func (s *Space) readMemberGroup() ([]cpg.Member, error) {
	ctx, cancel := context.WithTimeout(s.ctx, askLimit)
	defer cancel()
	config := s.quietIPC()
	config.NoReconnect = true
	c, err := cpg.Open(ctx, &config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Members(ctx, memberGroupName(s.name))
}
