package votequorum

import (
	"context"
	"errors"
	"time"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// A ringBallot is a Ballot that stands for as long as its ring is the present one.
type ringBallot struct {
	Ballot
	ctx  context.Context // ends with the next ring, or with the link
	link *redial.Link
}

// A registration is a running device's side of one epoch. It queues a ringBallot for
// each ring, and unregisters the device when the program is done with it.
type registration struct {
	name    string
	node    ipc.NodeID
	link    *redial.Link
	queue   *redial.Queue[ringBallot]
	endRing context.CancelFunc
}

func (d *device) subscribe(ctx context.Context, l *redial.Link, q *redial.Queue[ringBallot]) (redial.Handler, error) {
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
	return &registration{name: d.name, node: local.Node, link: l, queue: q, endRing: func() {}}, track(ctx, l)
}

func (r *registration) Event(msg []byte) error {
	event, err := decodeEvent(msg, layoutOf(r.link.Daemon()))
	if err != nil || event.Kind != RingChanged {
		return err
	}
	r.endRing()
	b := ringBallot{Ballot: Ballot{r.node, event.Ring, event.Members}, link: r.link}
	b.ctx, r.endRing = context.WithCancel(r.link.Context())
	return r.queue.Push(b, event.size(), nil)
}

// Finalize spares the cluster a wait for a device that will not poll again.
func (r *registration) Finalize(func() bool) {
	if !errors.Is(r.link.Err(), ipc.ErrClosed) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := unregister(ctx, r.link, r.name); err != nil {
		r.link.Config.Logger.Warn("could not unregister the quorum device", "device", r.name, "cause", err)
	}
}

func (r *registration) Begin() error      { return nil }
func (r *registration) Stall(error) error { return nil }
func (r *registration) End(error)         { r.endRing() }
