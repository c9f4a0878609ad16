package votequorum

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// SetExpected sets the expected votes on all members, which take it up shortly
// after the call returns. Lowering them makes a minority quorate: be sure that
// the other nodes are off. Fewer than the members have, or so many that quorum
// would be lost, give [ipc.CodeInvalidParam].
//
// The request is not repeated if the connection is lost ([ipc.ErrUnconfirmed]).
// A restarted daemon is alone, and would accept what the cluster had refused.
func (c *Client) SetExpected(ctx context.Context, votes uint32) error {
	const request, size, votesAt = 1, 24, 16
	m := wire.NewMessage(request, size)
	m.PutU32(votesAt, votes)
	return c.c.Once(ctx, "set expected votes", func(l *redial.Link) error {
		// Corosync before 2.4.6, and from 3.0.0 to 3.0.3, accepts too few. If this
		// question is lost with the connection, the command is not repeated either.
		info, err := askInfo(ctx, l, 0)
		switch {
		case err != nil:
		case votes < info.TotalVotes:
			err = ipc.CodeInvalidParam
		default:
			err = l.Ask(ctx, m, statusReply, nil)
		}
		if errors.Is(err, ipc.CodeInvalidParam) {
			return fmt.Errorf("%d expected votes are fewer than the members have, or would cost the cluster its quorum: %w", votes, err)
		}
		return err
	})
}

// SetVotes sets the votes of a node, or of the local one for 0, and raises the
// expected votes if the total passes them. An unknown node gives
// [ipc.CodeNotExist], and a total short of quorum [ipc.CodeInvalidParam].
// Like [Client.SetExpected], it takes effect shortly and is never repeated.
func (c *Client) SetVotes(ctx context.Context, node ipc.NodeID, votes uint32) error {
	return c.c.Once(ctx, "set votes", func(l *redial.Link) error {
		node := node
		if node == 0 { // which the daemon would take for the quorum device
			local, err := askInfo(ctx, l, 0)
			if err != nil {
				return errs.NotSent(err)
			}
			node = local.Node
		}
		return setVotes(ctx, l, node, fmt.Sprintf("node %d", node), votes)
	})
}

// SetDeviceVotes is [Client.SetVotes] for the quorum device.
func (c *Client) SetDeviceVotes(ctx context.Context, votes uint32) error {
	return c.c.Once(ctx, "set device votes", func(l *redial.Link) error {
		return setVotes(ctx, l, deviceID, "the quorum device", votes)
	})
}

func setVotes(ctx context.Context, l *redial.Link, node ipc.NodeID, voter string, votes uint32) error {
	const request, size, votesAt, nodeAt = 2, 24, 16, 20
	m := wire.NewMessage(request, size)
	m.PutU32(votesAt, votes)
	m.PutU32(nodeAt, uint32(node))
	switch err := l.Ask(ctx, m, statusReply, nil); {
	case errors.Is(err, ipc.CodeNameNotFound):
		return unknownNode(node, ipc.CodeNotExist) // as every other request says it
	case errors.Is(err, ipc.CodeInvalidParam):
		return fmt.Errorf("with %d votes for %s, the members would fall short of quorum: %w", votes, voter, err)
	default:
		return err
	}
}
