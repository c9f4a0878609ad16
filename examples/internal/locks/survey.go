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

// survey reads what matters of corosync's configuration: the nodes that may need
// fencing, or else whether it is safe to do without.
func (m *Manager) survey(ctx context.Context, config ipc.Config) error {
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
	m.machine.ledger.Configured = nil
	for _, n := range nodes {
		m.machine.ledger.Configured = append(m.machine.ledger.Configured, n.ID)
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

// resurvey surveys again before a view for which a reload can make a difference.
// If the daemon does not answer, the last survey stands.
func (m *Manager) resurvey(v *view.View) error {
	m.mu.Lock()
	l := m.machine.ledger
	m.mu.Unlock()
	if matters := l.CanFence && !l.Unbroken || !l.CanFence && len(v.Nodes) == 1; !matters || !v.Quorate {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	config := m.config
	config.NoReconnect = true
	if err := m.survey(ctx, config); errors.Is(err, errTwoNode) {
		return err
	}
	return nil
}
