package cfg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Reload makes every member read its own corosync.conf again. The result is
// that of the local node; another may have failed. For a bad file the error
// wraps [ipc.CodeInvalidParam]. Before corosync 3.1.0, only a file that cannot be
// parsed counts as bad. The request is not repeated after a lost connection.
//
// Neither the end of ctx nor Close withdraws a request that was sent. Until the daemon
// has answered it, this process's listings of the configuration map wait. That wait
// does not count toward [ipc.Config.GiveUpAfter], and reads and writes go on meanwhile.
func (c *Client) Reload(ctx context.Context) error {
	const (
		request = 7
		badFile = "the configuration was refused; corosync's log says why"
	)
	return c.c.Once(ctx, "reload", func(l *redial.Link) error {
		// A reload adds and removes keys. The reply's id depends on the version, so it is not checked.
		err := l.CallInTurn(ctx, l.Daemon().Turns().Reload, service, wire.NewMessage(request, wire.RequestHeaderSize))
		if errors.Is(err, ipc.CodeLibrary) { // which is the answer before 3.1.0
			err = errs.Mark(ipc.CodeInvalidParam, err)
		}
		return errs.Meanings[ipc.Code]{ipc.CodeInvalidParam: badFile}.Explain(err)
	})
}

// ReopenLogs makes the daemon open its log files again, after they were
// rotated. It needs corosync 3.0.
func (c *Client) ReopenLogs(ctx context.Context) error {
	const request, reply = 8, 15
	return c.c.Do(ctx, "reopen logs", func(l *redial.Link) error {
		return c.version.pass(ctx, l, "reopening logs", "3.0", func() error {
			return l.Ask(ctx, wire.NewMessage(request, wire.RequestHeaderSize), reply, nil)
		})
	})
}

// MaxReasonBytes is the length of the longest reason that [Client.Kill] takes.
const MaxReasonBytes = 255

// Kill tells the daemon of a member, which may be the local node, to log the
// reason and exit at once. The reason has at most [MaxReasonBytes]. Here, node 0
// does not stand for the local node.
//
// Success means that the order was sent, so this is not fencing. From corosync
// 3.1 on, the error wraps [ipc.CodeNotExist] if the node is not a member. The
// order is never repeated: if it may have been sent, the error wraps
// [ipc.ErrUnconfirmed].
func (c *Client) Kill(ctx context.Context, node ipc.NodeID, reason string) error {
	const request, size, nodeAt, lengthAt, reasonAt, reply = 2, 288, 16, 24, 26, 8
	op := fmt.Sprintf("kill node %d", node)
	switch {
	case len(reason) > MaxReasonBytes:
		return refuse(op, fmt.Errorf("%w: the reason has %d bytes, and corosync takes %d", ipc.ErrTooLarge, len(reason), MaxReasonBytes))
	case strings.Contains(reason, "\x00"):
		return refuse(op, fmt.Errorf("the reason %q contains a NUL", reason))
	}
	m := wire.NewMessage(request, size)
	m.PutU32(nodeAt, uint32(node))
	m.PutU16(lengthAt, uint16(len(reason)+1))
	m.PutString(reasonAt, reason)
	return c.c.Once(ctx, op, func(l *redial.Link) error {
		return errs.Meanings[ipc.Code]{ipc.CodeNotExist: "the node is not a member"}.Explain(l.Ask(ctx, m, reply, nil))
	})
}

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type ShutdownMode

// A ShutdownMode says whether a node's watchers are asked, and whether they can veto.
type ShutdownMode uint32

// The modes of [Client.Shutdown].
const (
	// ShutdownRequest asks the watchers, and stops the daemon only if all agree.
	ShutdownRequest ShutdownMode = iota // request
	// ShutdownRegardless asks them, waits for their answers, and stops it anyway.
	ShutdownRegardless // regardless
	// ShutdownImmediate asks nobody.
	ShutdownImmediate // immediate
)

// Shutdown stops the local daemon. It returns once that is decided, shortly
// before the daemon exits. After a veto the error wraps [ipc.CodeBusy], and
// during another program's request [ipc.CodeExist].
//
// The request is never repeated: if it may have been made, the error wraps
// [ipc.ErrUnconfirmed]. The end of ctx does not withdraw it, but closing the
// client does. The client's other calls wait while the watchers are asked.
func (c *Client) Shutdown(ctx context.Context, mode ShutdownMode) error {
	const request, size, modeAt, reply = 3, 24, 16, 9
	if mode > ShutdownImmediate {
		return refuse("shut down", fmt.Errorf("%v is not a mode", mode))
	}
	m := wire.NewMessage(request, size)
	m.PutU32(modeAt, uint32(mode))
	return c.c.Once(ctx, "shut down", func(l *redial.Link) error {
		return errs.Meanings[ipc.Code]{
			ipc.CodeBusy:  "a program on the node has vetoed it, or has not answered in time",
			ipc.CodeExist: "another request to shut down is being decided",
		}.Explain(l.Ask(ctx, m, reply, nil))
	})
}

// refuse is the error for a command with a bad argument.
func refuse(op string, err error) error {
	return redial.Wrap(service, op, errs.NotSent(errs.Mark(err, ipc.ErrInvalid)))
}
