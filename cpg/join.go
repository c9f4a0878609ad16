package cpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Group]. The zero value works, and so does a nil pointer.
type Config struct {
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
// The name is 1 to 128 exact bytes; the groups of Pacemaker, dlm and Proxmox
// are "name\x00". A process can be in a group once on a node, and a second Join
// fails with [ipc.CodeExist].
func Join(ctx context.Context, name string, cfg *Config) (*Group, error) {
	c := *cmp.Or(cfg, new(Config))
	if err := checkName(name); err != nil {
		return nil, wrap("join", err)
	}
	if c.MaxMessageBytes < 0 || c.MaxMessageBytes > math.MaxInt32 {
		return nil, wrap("join", fmt.Errorf("MaxMessageBytes is %d, and must be from 0 to %d", c.MaxMessageBytes, math.MaxInt32))
	}
	g := &Group{name: name, sendOnly: c.SendOnly, maxMessage: cmp.Or(c.MaxMessageBytes, 64<<20), losses: newLossLog()}
	var err error
	g.stream, err = redial.OpenStream(ctx, redial.StreamConfig[item]{
		Service:   cpgwire.Service,
		Op:        "join",
		IPC:       &c.IPC,
		OnDemand:  !c.SendOnly,
		Subscribe: g.join,
		Ended:     func(error) { g.claim.release() },
	})
	if err != nil {
		g.claim.release()
		return nil, err
	}
	return g, nil
}

func checkName(name string) error {
	if name == "" || len(name) > cpgwire.MaxName {
		return fmt.Errorf("the group name %.40q has %d bytes, and must have 1 to %d", name, len(name), cpgwire.MaxName)
	}
	return nil
}

// join joins the group on a new connection.
func (g *Group) join(ctx context.Context, l *redial.Link, q *redial.Queue[item]) (redial.Handler, error) {
	if err := g.claim.take(l.Daemon().Dir, g.name); err != nil {
		return nil, err
	}
	node, err := localNode(ctx, l)
	if err != nil {
		return nil, err
	}
	r := newReceiver(newSession(g, l, Member{node, uint32(os.Getpid())}), q)
	if err = requestJoin(ctx, l, g.name, r.self.PID); err == nil {
		err = r.awaitJoin(ctx)
	}
	if err != nil {
		r.hurry.Store(true)
		r.Leave(nil)
		return nil, err
	}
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
	return conn.Permanent(fmt.Errorf("another connection on this node is in group %q with pid %d; corosync tells members apart by pid, "+
		"so processes in different containers need different pids, or a shared pid namespace: %w", name, pid, ipc.CodeExist))
}

// awaitJoin waits for this member's own join. Before it, the daemon can drop
// messages without having set this connection's flow control.
func (r *receiver) awaitJoin(ctx context.Context) error {
	var ring []byte // any connection gets these, at any time
	for {
		msg, err := r.link.Recv(ctx, "the join to go round the cluster")
		if err != nil {
			return err
		}
		switch fields := wire.NewReader(msg); fields.ID() {
		case cpgwire.RingEvent:
			ring = msg
		case cpgwire.MembersEvent:
			e := decodeMembers(&fields)
			if fields.Err() != nil {
				return r.link.Fail(fields.Err())
			}
			if slices.Contains(e.Joined, Change{r.self, ReasonJoin}) {
				r.opening = [][]byte{msg}
				if ring != nil {
					r.opening = append(r.opening, ring)
				}
				return nil
			}
		}
	}
}
