package cpg

import (
	"errors"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// eventCost is about the memory of an Event, and changeCost that of a list entry.
const eventCost, changeCost = 240, 12

var errRemoved = errors.New("another process on this node has left the group under this member's pid")

// A receiver turns the daemon's events of one epoch into the stream's. It is
// the session's [redial.Handler], so its own fields need no lock.
type receiver struct {
	*Session
	queue *redial.Queue[item]
	early [][]byte // events that were read while joining
	large reassembly

	gathered int // the bytes of this member's fragmented message that have come back

	ring      ipc.RingID
	oversized bool // The group has over MaxMembers, which has been logged.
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
	if r.early != nil { // A Join that has succeeded must not fail for lack of room.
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
	if from == r.self {
		return r.ownMessage(data)
	}
	return r.deliver(from, data)
}

func (r *receiver) deliver(from Member, data []byte) error {
	switch {
	case r.group.sendOnly:
		return nil
	case len(data) > r.group.maxMessage:
		return errPeerTooLarge(from, uint64(len(data)), r.group.maxMessage)
	}
	return r.counted(len(data), r.queue.Push(item{epoch: r.link.Epoch, from: from}, 0, data))
}

func (r *receiver) fragment(p cpgwire.Piece) error {
	from := Member{ipc.NodeID(p.Node), p.PID}
	switch number, isMarker := p.Marker(); {
	case from == r.self && isMarker:
		return r.ownMarker(number)
	case from == r.self:
		return r.ownFragment(p)
	case r.group.sendOnly:
		return nil
	}
	data, err := r.large.add(p)
	if data == nil {
		return err
	}
	return r.counted(len(data), r.emit(Event{Kind: Message, From: from, Data: data}))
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
	oversized := len(e.Members) > MaxMembers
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
func (r *receiver) Stall(cause error) error {
	if cause == nil {
		r.resumeAt = r.inflight.wantMarker()
		return nil
	}
	r.resumeAt = 0
	if r.stalled {
		return nil
	}
	r.stalled = true
	r.group.stats.stalls.Add(1)
	return r.emit(Event{Kind: Stalled, Err: wrap("connection", cause)})
}

// End implements [redial.Handler].
func (r *receiver) End(cause error) {
	r.markerRunning.Wait()
	<-r.writeLock // A sender of fragments must first learn whether the daemon took the last.
	defer r.writeLock.Release()
	unconfirmed := r.inflight.abort(cause)
	r.group.stats.unconfirmed.Add(uint64(len(unconfirmed)))
	r.force(Event{Kind: Disconnected, Err: wrap("connection", cause), Unconfirmed: unconfirmed})
}
