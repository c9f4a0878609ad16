package locks

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

var errTwoNode = errors.New("quorum.two_node is set, so both halves of a split are quorate; that is safe only with -fence")

// readConfig reads what matters of corosync's configuration: the nodes that may need
// fencing, or else whether it is safe to do without.
func (m *Manager) readConfig(ctx context.Context, config ipc.Config) error {
	if m.fences.Command == "" {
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
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machine.fenceState.Configured = nil
	for _, n := range nodes {
		m.machine.fenceState.Configured = append(m.machine.fenceState.Configured, n.ID)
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
		return errTwoNode
	}
	return err
}

// rereadConfig reads the configuration again before a view for which a reload can
// make a difference. If the daemon does not answer, the last reading stands.
func (m *Manager) rereadConfig(v *view.View) error {
	m.mu.Lock()
	l := m.machine.fenceState
	m.mu.Unlock()
	if matters := l.CanFence && !l.KeptQuorum || !l.CanFence && len(v.Nodes) == 1; !matters || !v.Quorate {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	config := m.config
	config.NoReconnect = true
	if err := m.readConfig(ctx, config); errors.Is(err, errTwoNode) {
		return err
	}
	return nil
}
