package votequorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Every request about the device begins with its name.
const nameAt, nameSize = 16, MaxDeviceNameBytes + 1

// MaxDeviceNameBytes is the length of the longest name of a quorum device.
const MaxDeviceNameBytes = 254

// checkName refuses a name that would not fit with its NUL, since an unterminated
// one can abort the daemon.
func checkName(name string) error {
	if name == "" || len(name) >= nameSize || strings.ContainsRune(name, 0) {
		return errs.Invalid("%.40q, of %d bytes, cannot name a quorum device, which takes 1 to %d bytes and no NUL: %w",
			name, len(name), MaxDeviceNameBytes, ipc.CodeInvalidParam)
	}
	return nil
}

// A deviceRequest is a request about the device with a checked name.
type deviceRequest struct {
	wire.Message
	name string
}

func newDeviceRequest(id int32, size int, name string) deviceRequest {
	m := wire.NewMessage(id, size)
	m.PutString(nameAt, name)
	return deviceRequest{m, name}
}

func (d deviceRequest) putFlag(at int, set bool) {
	if set {
		d.PutU32(at, 1)
	}
}

var deviceRefusals = errs.Meanings[ipc.Code]{
	ipc.CodeAccess:       "corosync.conf rules out a device, as by two_node beside a quorum.device section; see corosync's log",
	ipc.CodeExist:        "the cluster has a device of another name",
	ipc.CodeNotExist:     "no device is registered on this node",
	ipc.CodeInvalidParam: "the registered device has another name",
	ipc.CodeMessageError: "the ring id is not the present one",
}

func (d deviceRequest) send(ctx context.Context, c *conn.Conn) error {
	err := c.Ask(ctx, d.Message, statusReply, nil)
	if errors.As(err, new(ipc.Code)) && !errors.Is(err, ipc.ErrNotSent) {
		return fmt.Errorf("quorum device %q: %w", d.name, deviceRefusals.Explain(err))
	}
	return err
}

// onDevice checks the names, and runs f through the client's Do or Once.
func onDevice(ctx context.Context, run func(context.Context, string, func(*redial.Link) error) error,
	op string, f func(*redial.Link) error, names ...string,
) error {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return redial.Wrap(service, op, errs.NotSent(err))
		}
	}
	return run(ctx, op, f)
}

// RegisterDevice registers a quorum device on this node. [RunDevice] does this
// and all that must follow. The name has 1 to 254 bytes, and is the same on all
// nodes: another gives [ipc.CodeExist]. A registration belongs to the node. It
// outlives the Client, and ends with [Client.UnregisterDevice] or the daemon.
//
// Corosync can crash if a client hangs up during a registration. So if ctx or
// Close cuts the call short, one connection stays until the daemon has answered.
func (c *Client) RegisterDevice(ctx context.Context, name string) error {
	return onDevice(ctx, c.c.Do, "register device", func(l *redial.Link) error { return register(ctx, l, name) }, name)
}

// register uses a connection of its own, which can outlast the link.
func register(ctx context.Context, l *redial.Link, name string) error {
	const request, size = 5, 272
	ctx, cancel := wait.Either(ctx, l.Context())
	defer cancel()
	c, err := conn.Dial(ctx, service, l.SiblingOptions())
	if err != nil {
		if ctx.Err() == nil && !errs.IsPermanent(err) {
			_ = l.Fail(err) // so that the client or stream connects again
		}
		return errs.NotSent(cmp.Or(l.Err(), err))
	}
	err = newDeviceRequest(request, size, name).send(ctx, c)
	_ = l.Fail(c.Err())
	if c.Err() == nil && errors.Is(err, ipc.ErrUnconfirmed) {
		go func() {
			defer c.Close()
			// Any request first waits for the reply that is owed.
			_ = c.Ask(context.Background(), infoRequest(0), infoReply, nil)
		}()
	} else {
		c.Close()
	}
	if errors.Is(err, context.Canceled) && l.Err() != nil {
		return errs.Unconfirmed(l.Err())
	}
	return err
}

// UnregisterDevice removes the quorum device from this node, and its votes with
// it. Like the calls below, it gives [ipc.CodeNotExist] if none is registered, and
// [ipc.CodeInvalidParam] if that has another name.
func (c *Client) UnregisterDevice(ctx context.Context, name string) error {
	return onDevice(ctx, c.c.Once, "unregister device", func(l *redial.Link) error { return unregister(ctx, l, name) }, name)
}

func unregister(ctx context.Context, l *redial.Link, name string) error {
	const request, size = 6, 272
	return newDeviceRequest(request, size, name).send(ctx, l.Conn)
}

// RenameDevice renames the quorum device on all members, which take it up
// shortly after the call returns.
func (c *Client) RenameDevice(ctx context.Context, name, newName string) error {
	const request, size, newNameAt = 7, 528, nameAt + nameSize
	return onDevice(ctx, c.c.Once, "rename device", func(l *redial.Link) error {
		m := newDeviceRequest(request, size, name)
		m.PutString(newNameAt, newName)
		return m.send(ctx, l.Conn)
	}, name, newName)
}

// PollDevice tells corosync that the device is alive, and whether it votes for
// this node's side. The ring is that of the latest [RingChanged]; any other gives
// [ipc.CodeMessageError].
//
// The votes lapse after quorum.device.timeout without a poll. While the device is
// alive, each membership change holds up the whole cluster until it has polled
// with the new ring, or for quorum.device.sync_timeout.
func (c *Client) PollDevice(ctx context.Context, name string, ring ipc.RingID, vote bool) error {
	return onDevice(ctx, c.c.Do, "poll device", func(l *redial.Link) error {
		return pollRequest(name, ring, vote, layoutOf(l.Daemon())).send(ctx, l.Conn)
	}, name)
}

func pollRequest(name string, ring ipc.RingID, vote bool, layout ringLayout) deviceRequest {
	const request, size, voteAt, ringAt = 8, 296, 272, 280
	m := newDeviceRequest(request, size, name)
	m.putFlag(voteAt, vote)
	m.PutU32(ringAt, uint32(ring.Node))
	m.PutU64(ringAt+int(layout), ring.Seq)
	return m
}

// SetMasterWins sets whether this node is quorate, however few the votes, while
// the device votes on some member of its ring.
func (c *Client) SetMasterWins(ctx context.Context, name string, allow bool) error {
	return onDevice(ctx, c.c.Do, "set master wins", func(l *redial.Link) error { return setMasterWins(ctx, l, name, allow) }, name)
}

func setMasterWins(ctx context.Context, l *redial.Link, name string, allow bool) error {
	const request, size, allowAt = 9, 280, 272
	m := newDeviceRequest(request, size, name)
	m.putFlag(allowAt, allow)
	return m.send(ctx, l.Conn)
}
