package votequorum

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// A term is the time for which one ring is the present one.
type term struct {
	Ballot
	ctx  context.Context // ends with the next ring, or with the link
	link *redial.Link
}

// An enrolment is a running device's side of one epoch. It queues a term for
// each ring, and unregisters the device when the program is done with it.
type enrolment struct {
	name    string
	node    ipc.NodeID
	link    *redial.Link
	queue   *redial.Queue[term]
	endTerm context.CancelFunc
}

func (d *device) enrol(ctx context.Context, l *redial.Link, q *redial.Queue[term]) (redial.Handler, error) {
	local, err := askInfo(ctx, l, 0)
	if err != nil {
		return nil, err
	}
	if err := register(ctx, l, d.name); err != nil {
		return nil, err
	}
	if err := setMasterWins(ctx, l, d.name, d.cfg.MasterWins); err != nil {
		return nil, err
	}
	if local.DeviceVotes == 0 {
		l.Config.Logger.Warn("the quorum device has no votes; set quorum.device.votes in corosync.conf", "device", d.name)
	}
	return &enrolment{name: d.name, node: local.Node, link: l, queue: q, endTerm: func() {}}, track(ctx, l)
}

func (e *enrolment) Event(msg []byte) error {
	event, err := decodeEvent(msg, layoutOf(e.link.Daemon()))
	if err != nil || event.Kind != RingChanged {
		return err
	}
	e.endTerm()
	t := term{Ballot: Ballot{e.node, event.Ring, event.Members}, link: e.link}
	t.ctx, e.endTerm = context.WithCancel(e.link.Context())
	return e.queue.Push(t, event.size(), nil)
}

// Leave spares the cluster a wait for a device that will not poll again.
func (e *enrolment) Leave(func() bool) {
	if !errors.Is(e.link.Err(), ipc.ErrClosed) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := unregister(ctx, e.link, e.name); err != nil {
		e.link.Config.Logger.Warn("could not unregister the quorum device", "device", e.name, "cause", err)
	}
}

func (e *enrolment) Begin() error     { return nil }
func (e *enrolment) Stall(bool) error { return nil }
func (e *enrolment) End(error)        { e.endTerm() }
