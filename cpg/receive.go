package cpg

import (
	"errors"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// safeMembers is the largest group that libcpg and the daemon have room for.
	safeMembers = 128
	// eventCost is about the memory of an Event, and changeCost of a list entry.
	eventCost, changeCost = 240, 12
)

var errRemoved = errors.New("another process on this node has left the group under this member's pid")

// A receiver turns the daemon's events of one epoch into the stream's. It is
// the session's [redial.Handler], so its own fields need no lock.
type receiver struct {
	*Session
	queue *redial.Queue[item]
	early [][]byte // events that were read while joining
	large reassembly

	ring      ipc.RingID
	oversized bool
	stalled   bool
	resumeAt  uint64 // the marker that ends the stall, or 0
}

func newReceiver(s *Session, q *redial.Queue[item]) *receiver {
	return &receiver{Session: s, queue: q, large: reassembly{maxMessage: s.group.maxMessage, maxHeld: s.link.Config.MaxQueueBytes}}
}

// emit queues an event, within the queue's bound.
func (r *receiver) emit(e Event) error {
	if r.group.sendOnly {
		return nil
	}
	if r.early != nil { // a Join that has succeeded has an epoch
		r.force(e)
		return nil
	}
	it, size := r.item(e)
	return r.queue.Push(it, size, nil)
}

// force queues an event that the bound must not suppress.
func (r *receiver) force(e Event) {
	if !r.group.sendOnly {
		r.queue.Force(r.item(e))
	}
}

func (r *receiver) item(e Event) (_ item, size int) {
	e.Epoch = r.link.Epoch
	return item{other: &e}, eventCost + len(e.Data) + changeCost*(len(e.Members)+len(e.Joined)+len(e.Left)+len(e.Nodes))
}

// Begin implements [redial.Handler].
func (r *receiver) Begin() error {
	g := r.group
	previous := g.latest.Swap(r.Session)
	if previous == nil || g.sendOnly {
		g.session.Store(r.Session)
	}
	if previous != nil {
		close(previous.replaced)
	}
	r.markerRunning.Go(r.markerLoop)
	r.force(Event{Kind: Connected, Session: r.Session})
	for _, msg := range r.early {
		if err := r.Event(msg); err != nil {
			return err
		}
	}
	r.early = nil
	return nil
}

// Event implements [redial.Handler]. It skips events that it does not know.
func (r *receiver) Event(msg []byte) error {
	fields := wire.NewReader(msg)
	switch fields.ID() {
	case cpgwire.MessageEvent:
		if node, pid, data := cpgwire.Message(&fields); fields.Err() == nil {
			return r.message(Member{ipc.NodeID(node), pid}, data)
		}
	case cpgwire.FragmentEvent:
		if p := cpgwire.ReadPiece(&fields); fields.Err() == nil {
			return r.fragment(p)
		}
	case cpgwire.MembersEvent:
		if e := decodeMembers(&fields); fields.Err() == nil {
			return r.members(e)
		}
	case cpgwire.RingEvent:
		node, seq, nodes := cpgwire.Ring[ipc.NodeID](&fields)
		// The ring that a join asks for can be one that came just before.
		if ring := (ipc.RingID{Node: node, Seq: seq}); fields.Err() == nil && ring != r.ring {
			r.ring = ring
			return r.emit(Event{Kind: RingChanged, Ring: ring, Nodes: nodes})
		}
	}
	return fields.Err()
}

func (r *receiver) message(from Member, data []byte) error {
	deliver := func() error {
		if r.group.sendOnly {
			return nil
		}
		if len(data) > r.group.maxMessage {
			return errPeerTooLarge(from, uint64(len(data)), r.group.maxMessage)
		}
		return r.counted(len(data), r.queue.Push(item{epoch: r.link.Epoch, from: from}, 0, data))
	}
	if from != r.self {
		return deliver()
	}
	return r.echo(shape{kind: smallMessage, size: len(data)}, data, deliver)
}

func (r *receiver) fragment(p cpgwire.Piece) error {
	from := Member{ipc.NodeID(p.Node), p.PID}
	deliver := func() error {
		if r.group.sendOnly {
			return nil
		}
		data, err := r.large.add(p)
		if data == nil {
			return err
		}
		return r.counted(len(data), r.emit(Event{Kind: Message, From: from, Data: data}))
	}
	if from != r.self {
		return deliver()
	}
	number, isMarker := p.Marker()
	if !isMarker {
		return r.echo(shape{fragment, len(p.Data), uint64(p.Part)}, nil, deliver)
	}
	return r.echo(markerShape(number), nil, func() error {
		r.markers.echoed = number
		r.large.drop(from)
		if r.resumeAt == 0 || number < r.resumeAt {
			return nil
		}
		r.stalled, r.resumeAt = false, 0
		return r.emit(Event{Kind: Resumed})
	})
}

func (r *receiver) counted(size int, err error) error {
	if err == nil {
		r.group.stats.received(size)
	}
	return err
}

func decodeMembers(fields *wire.Reader) Event {
	members, joined, left := cpgwire.Members(fields)
	return Event{Kind: MembersChanged, Members: toMembers(members), Joined: toChanges(joined), Left: toChanges(left)}
}

func toMembers(list []cpgwire.Address) (members []Member) {
	for _, a := range list {
		members = append(members, Member{ipc.NodeID(a.Node), a.PID})
	}
	return members
}

func toChanges(list []cpgwire.Address) (changes []Change) {
	for _, a := range list {
		changes = append(changes, Change{Member{ipc.NodeID(a.Node), a.PID}, Reason(a.Reason)})
	}
	return changes
}

func (r *receiver) members(e Event) error {
	for _, c := range e.Left {
		r.large.drop(c.Member)
	}
	oversized := len(e.Members) > safeMembers
	if oversized && !r.oversized {
		r.link.Config.Logger.Warn("a group has over 128 members, which can crash corosync and libcpg programs",
			"group", r.group.name, "members", len(e.Members))
	}
	r.oversized = oversized
	// The daemon goes on delivering to a member that has left.
	gone := slices.ContainsFunc(e.Left, func(c Change) bool { return c.Member == r.self })
	if err := r.emit(e); err != nil || !gone {
		return err
	}
	if r.group.leaving.Load() {
		return errLeft
	}
	return errRemoved
}

// Stall implements [redial.Handler]. Resumed waits for a marker of this
// connection, so that it stands behind all that the daemon has queued for it.
func (r *receiver) Stall(stalled bool) error {
	if !stalled {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.resumeAt = r.wantMarker()
		return nil
	}
	if r.resumeAt = 0; r.stalled {
		return nil
	}
	r.stalled = true
	r.group.stats.stalls.Add(1)
	return r.emit(Event{Kind: Stalled, Err: wrap("connection", ipc.ErrStalled)})
}
