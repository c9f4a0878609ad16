package cpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/liveness"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Group]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config

	// SendOnly makes a group without a stream. The library discards its events
	// and joins again by itself, and sends wait for that. Losses are reported
	// by the next send, Flush or Leave, as a [LossError].
	SendOnly bool

	// MaxMessageBytes is the length of the longest message that can be sent or
	// received. A longer one from a peer ends the epoch with
	// [ipc.ErrTooLarge], so give all members the same value. The default is
	// 64 MiB.
	MaxMessageBytes int
}

// Join makes this process a member of a group, and returns once the join has
// gone round the cluster. It waits for a daemon that is not up yet. The context
// bounds only Join itself.
//
// The name is 1 to [MaxNameBytes] exact bytes; the groups of Pacemaker, dlm and Proxmox
// are "name\x00". A process can be in a group once on a node, and a second Join
// fails with [ipc.CodeExist].
func Join(ctx context.Context, name string, cfg *Config) (*Group, error) {
	c := *cmp.Or(cfg, new(Config))
	if err := cpgwire.CheckName(name); err != nil {
		return nil, wrap("join", err)
	}
	if c.MaxMessageBytes < 0 || c.MaxMessageBytes > math.MaxInt32 {
		return nil, wrap("join", errs.Invalid("MaxMessageBytes is %d, and must be from 0 to %d", c.MaxMessageBytes, math.MaxInt32))
	}
	g := &Group{
		name:       name,
		sendOnly:   c.SendOnly,
		maxMessage: cmp.Or(c.MaxMessageBytes, DefaultMaxMessageBytes),
		losses:     losslog.New(c.IPC.MaxQueueBytes),
	}
	err := g.reservation.take(groupKey{dir: c.IPC.SocketDir, name: name, configured: true})
	if err != nil {
		return nil, wrap("join", err)
	}
	g.stream, err = redial.OpenStream(ctx, redial.StreamConfig[item]{
		Service:   cpgwire.Service,
		Op:        "join",
		IPC:       &c.IPC,
		OnDemand:  !c.SendOnly,
		Subscribe: g.join,
		Ended:     g.reservation.release,
	})
	if err != nil {
		g.reservation.release()
		return nil, err
	}
	return g, nil
}

// join joins the group on a new connection.
func (g *Group) join(ctx context.Context, l *redial.Link, q *redial.Queue[item]) (redial.Handler, error) {
	key := groupKey{dir: l.Daemon().Dir, name: g.name}
	if err := g.reservation.take(key); err != nil {
		return nil, err
	}
	node, err := localNode(ctx, l)
	if err != nil {
		return nil, err
	}
	limit, err := askRequestLimit(ctx, l)
	if err != nil {
		return nil, err
	}
	r := newReceiver(newSession(g, l, Member{node, uint32(os.Getpid())}, limit), q)
	ambiguous := key.setAbandoned(true)
	if err = requestJoin(ctx, l, g.name, r.self.PID); err == nil {
		err = r.awaitJoin(ctx, ambiguous)
	}
	if err != nil {
		r.closeAtOnce.Store(true)
		r.Finalize(nil)
		return nil, err
	}
	key.setAbandoned(false)
	return r, nil
}

// existRetries is how often a join is repeated while the daemon says that this
// pid is a member, which takes about a second. A connection that this process
// has closed is gone after a few turns of the daemon's loop.
const existRetries = 60

func requestJoin(ctx context.Context, l *redial.Link, name string, pid uint32) error {
	w := l.NewWait(l.Context())
	for range existRetries {
		err := l.Ask(ctx, cpgwire.Join(name, pid), cpgwire.JoinReply, nil)
		if !errors.Is(err, ipc.CodeExist) {
			return err
		}
		if err := w.Pause(ctx, "an earlier membership with this pid to end"); err != nil {
			return err
		}
	}
	return errs.Permanent(fmt.Errorf("another connection on this node is in group %q with pid %d; corosync tells members apart by pid, "+
		"so processes in different containers need different pids, or a shared pid namespace: %w", name, pid, ipc.CodeExist))
}

// awaitJoin waits for this member's own join. Before it, the daemon can drop
// messages without having set this connection's flow control.
//
// The event is ambiguous if an earlier join under the same pid may come first.
// Ours is then the last one before a marker that is sent now.
func (r *receiver) awaitJoin(ctx context.Context, ambiguous bool) error {
	const what = "the join to go round the cluster"
	var ring []byte // Any connection gets ring events, at any time.
	keep := func(msg []byte) error {
		fields := wire.NewReader(msg)
		id := fields.ID()
		switch {
		case id == cpgwire.MembersEvent && slices.Contains(decodeMembers(&fields).Joined, Change{r.self, ReasonJoin}):
			r.early = [][]byte{msg}
			if ring != nil {
				r.early = append(r.early, ring)
			}
		case r.early != nil:
			r.early = append(r.early, msg)
		}
		if id == cpgwire.RingEvent {
			ring = msg
		}
		return r.link.Fail(fields.Err())
	}
	var err error
	if ambiguous {
		err = liveness.RoundTrip(ctx, r.link.Conn, rand.Uint64(), what, keep)
	}
	for err == nil && r.early == nil {
		var msg []byte
		if msg, err = r.link.Recv(ctx, what); err == nil {
			err = keep(msg)
		}
	}
	return err
}
