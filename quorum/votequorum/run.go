package votequorum

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// DeviceConfig configures [RunDevice]. The zero value works, and so does a nil
// pointer.
type DeviceConfig struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config

	// Interval is the pause between two polls. The default is 1 s. Together with
	// DecideTimeout it must stay under quorum.device.timeout, which is 10 s unless
	// corosync.conf says otherwise.
	Interval time.Duration

	// DecideTimeout bounds each decision, and so how long the device can hold up
	// a membership change. The default is 3 s.
	DecideTimeout time.Duration

	// MasterWins is passed to [Client.SetMasterWins] after each registration.
	MasterWins bool
}

// A Ballot is the membership that a quorum device is asked to vote for.
type Ballot struct {
	// Node is the local node.
	Node ipc.NodeID
	// Ring names the membership.
	Ring ipc.RingID
	// Members are its nodes, sorted. The caller owns the list.
	Members []ipc.NodeID
}

// RunDevice is this node's quorum device until ctx ends. It registers the name,
// polls at each interval and at once on a new ring, and registers again when the
// daemon has restarted or has lost the registration. At the end it unregisters,
// for which it waits a second at most. The error is never nil: it wraps that of
// ctx, or says what cannot be cured.
//
// Before each poll it calls decide, which reports whether the device votes for
// the ballot's members. It must never say yes on two sides of a partition. A vote
// is not carried over to a new ring. The context of decide ends after
// [DeviceConfig.DecideTimeout] or with the ring; decide must then return, and its
// answer counts as no. The calls come one at a time, from RunDevice's goroutine.
//
// The device has the votes of quorum.device.votes in corosync.conf.
func RunDevice(ctx context.Context, name string, decide func(context.Context, Ballot) bool, cfg *DeviceConfig) error {
	const op = "run device"
	d, err := newDevice(name, decide, cfg)
	if err == nil {
		err = needProvider(ctx, &d.cfg.IPC)
	}
	if err != nil {
		return redial.Wrap(service, op, err)
	}
	stream, err := redial.OpenStream(ctx, redial.StreamConfig[ringBallot]{Service: service, Op: op, IPC: &d.cfg.IPC, Subscribe: d.subscribe})
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		b, err := stream.Next(ctx)
		if err != nil {
			return redial.Wrap(service, op, errors.Unwrap(err))
		}
		if err := d.serve(ctx, b); err != nil {
			return redial.Wrap(service, op, err)
		}
	}
}

type device struct {
	name   string
	decide func(context.Context, Ballot) bool
	cfg    DeviceConfig
}

func newDevice(name string, decide func(context.Context, Ballot) bool, cfg *DeviceConfig) (*device, error) {
	d := &device{name: name, decide: decide}
	if cfg != nil {
		d.cfg = *cfg
	}
	switch {
	case decide == nil:
		return nil, errs.Invalid("the function that decides on the vote is nil")
	case d.cfg.Interval < 0 || d.cfg.DecideTimeout < 0:
		return nil, errs.Invalid("the Interval (%v) and the DecideTimeout (%v) must not be negative", d.cfg.Interval, d.cfg.DecideTimeout)
	}
	d.cfg.Interval = cmp.Or(redial.AtLeast(d.cfg.Interval, ipc.MinDuration), time.Second)
	d.cfg.DecideTimeout = cmp.Or(redial.AtLeast(d.cfg.DecideTimeout, ipc.MinDuration), 3*time.Second)
	if err := checkName(name); err != nil {
		return nil, errs.NotSent(err)
	}
	return d, nil
}

// serve polls until the ring or ctx has ended.
func (d *device) serve(ctx context.Context, b ringBallot) error {
	ctx, cancel := wait.Either(ctx, b.ctx)
	defer cancel()
	for b.ctx.Err() == nil && ctx.Err() == nil {
		vote := d.vote(ctx, b)
		switch err := pollRequest(d.name, b.Ring, vote, layoutOf(b.link.Daemon())).send(ctx, b.link.Conn); {
		case err == nil, ctx.Err() != nil, b.link.Err() != nil:
		case errors.Is(err, ipc.CodeMessageError): // the next ring is on its way
		case errors.Is(err, ipc.CodeNotExist):
			b.link.End(err) // the next epoch registers again
		default:
			return err
		}
		select {
		case <-time.After(d.cfg.Interval):
		case <-ctx.Done():
		}
	}
	return nil
}

func (d *device) vote(ctx context.Context, b ringBallot) bool {
	ctx, cancel := context.WithTimeout(ctx, d.cfg.DecideTimeout)
	defer cancel()
	yes := d.decide(ctx, Ballot{b.Node, b.Ring, slices.Clone(b.Members)})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		b.link.Config.Logger.Warn("the quorum device has not decided in time, and does not vote", "device", d.name, "ring", b.Ring)
	}
	return yes && ctx.Err() == nil
}
