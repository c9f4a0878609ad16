package lock

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// This file asks corosync what an exchange needs to know beside the view.

// askLimit bounds a question during an exchange, for which all members wait.
const askLimit = time.Second

// readCluster reads what matters of corosync's configuration: the nodes that may need
// fencing, or else whether it is safe to do without.
func (s *Space) readCluster(ctx context.Context, config ipc.Config) error {
	if s.config.Fence == nil {
		return refuseTwoNode(ctx, &config)
	}
	c, err := cmap.Open(ctx, &config)
	if err != nil {
		return err
	}
	defer c.Close()
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.fenceState.Configured = nil
	for _, n := range nodes {
		s.machine.fenceState.Configured = append(s.machine.fenceState.Configured, n.ID)
	}
	return nil
}

func refuseTwoNode(ctx context.Context, config *ipc.Config) error {
	c, err := votequorum.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	info, err := c.Info(ctx, 0)
	if err == nil && info.Flags.Has(votequorum.TwoNode) {
		return ErrFenceRequired
	}
	return err
}

// oneAttempt returns a context and a configuration for a question during an exchange.
func (s *Space) oneAttempt() (context.Context, context.CancelFunc, ipc.Config) {
	ctx, cancel := context.WithTimeout(s.ctx, askLimit)
	config := s.quietIPC()
	config.NoReconnect = true
	return ctx, cancel, config
}

// keptQuorum reports whether this member has followed all quorate views.
func (s *Space) keptQuorum() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.fenceState.KeptQuorum && !s.machine.doubting
}

// rereadCluster reads the configuration again before a view for which a reload can
// make a difference. If the daemon does not answer, the last reading stands.
func (s *Space) rereadCluster(v *view.View) error {
	canFence := s.config.Fence != nil
	if matters := canFence && !s.keptQuorum() || !canFence && len(v.Nodes) == 1; !matters || !v.Quorate {
		return nil
	}
	ctx, cancel, config := s.oneAttempt()
	defer cancel()
	if err := s.readCluster(ctx, config); errors.Is(err, ErrFenceRequired) {
		return err
	}
	return nil
}

// registerName returns the name of a second group, which every member of a space
// joins and in which nothing is sent. By it a newcomer can tell a frozen member,
// which may hold locks, from a program that only listens to the space's group.
func registerName(name string) string { return "go-corosync/lock/" + spaceID(name) }

// readRegister returns the processes that are members of the space. It asks only if
// this member has not kept quorum, since it knows them otherwise.
func (s *Space) readRegister() ([]cpg.Member, error) {
	if s.keptQuorum() {
		return nil, nil
	}
	ctx, cancel, config := s.oneAttempt()
	defer cancel()
	c, err := cpg.Open(ctx, &config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Members(ctx, registerName(s.name))
}

// findRegistered returns the register if a view leaves out any process. If the daemon
// does not answer, all that are left out count as members.
func (s *Space) findRegistered(excluded []cpg.Member) []cpg.Member {
	if len(excluded) == 0 {
		return nil
	}
	registered, err := s.readRegister()
	if err != nil {
		return excluded
	}
	return registered
}
