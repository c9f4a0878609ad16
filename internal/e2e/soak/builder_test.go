package soak_test

import (
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/e2e/soak"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

type nodes = []ipc.NodeID

// A historyBuilder builds a made-up history of three nodes with one client each. A
// message is called by its sender's node and its number: 23 is the third of node
// 2.
type historyBuilder struct {
	*soak.History
	now     time.Time
	epoch   [4]ipc.Epoch
	members [4][]cpg.Member
}

func id(name int) soak.ID { return soak.ID{Sender: uint32(name / 10), Seq: uint32(name % 10)} }

func member(n ipc.NodeID) cpg.Member { return cpg.Member{Node: n, PID: 7} }

// newValidHistory returns a history with everything that corosync may do and a
// simpler checker would refuse.
func newValidHistory() *historyBuilder {
	s := &historyBuilder{History: &soak.History{Nodes: 3, Sends: map[soak.ID]*soak.Send{}, States: map[ipc.NodeID][]soak.State{}}}
	all := nodes{1, 2, 3}
	for _, n := range all {
		s.Clients = append(s.Clients, &soak.Client{Number: int(n), Group: "g", Self: member(n)})
		s.connect(n, all[:n]...)
		s.change(all[:n-1], cpg.ReasonJoin, n)
		s.ring(nodes{n}, 4, all)
	}
	s.send(all, 11, 21, 31, 12, 22)

	// Node 3 is cut off. It misses two messages, but not its own after them.
	s.send(nodes{1, 2}, 13, 23)
	s.send(all, 32)
	s.send(nodes{1, 2}, 24)
	s.change(nodes{1, 2}, cpg.ReasonNodeDown, 3)
	s.ring(nodes{1, 2}, 8, nodes{1, 2})
	s.change(nodes{3}, cpg.ReasonNodeDown, 1, 2)
	s.ring(nodes{3}, 8, nodes{3})
	s.send(nodes{3}, 33)
	s.now = s.now.Add(time.Minute)

	// It merges in the midst of a large message.
	s.change(nodes{1, 2}, cpg.ReasonNodeUp, 3)
	s.change(nodes{3}, cpg.ReasonNodeUp, 1, 2)
	s.ring(all, 12, all)
	s.send(nodes{1, 2}, 14)
	s.send(all, 15, 34, 16, 35)
	s.Sends[id(14)].Fragmented, s.Sends[id(16)].Fragmented = true, true

	// Node 2 has a message dropped and one refused, and crashes with one under way.
	s.send(nil, 25, 26)
	s.Sends[id(26)].Result = soak.NotSent
	s.emit(2, soak.Event{Event: cpg.Event{Kind: cpg.Lost}, ID: id(25)})
	s.send(all, 27)
	s.send(nil, 28)
	s.fault(faults.Kill, 2)
	s.emit(2, soak.Event{Event: cpg.Event{Kind: cpg.Disconnected, Err: errors.New("the daemon hung up")}, Pending: []soak.ID{id(28)}})
	s.change(nodes{1, 3}, cpg.ReasonNodeDown, 2)
	s.ring(nodes{1, 3}, 16, nodes{1, 3})
	s.connect(2, 2)
	s.ring(nodes{2}, 16, nodes{2})
	s.change(nodes{1, 3}, cpg.ReasonNodeUp, 2)
	s.change(nodes{2}, cpg.ReasonNodeUp, 1, 3)
	s.ring(all, 20, all)
	s.send(all, 29, 17)

	// Node 3 is frozen and evicted, and never sees a ring of its own.
	s.fault(faults.LongStall, 3)
	s.emit(3, soak.Event{Event: cpg.Event{Kind: cpg.Stalled}})
	s.state(3, quorum.State{Err: ipc.ErrStalled})
	s.change(nodes{1, 2}, cpg.ReasonNodeDown, 3)
	s.ring(nodes{1, 2}, 24, nodes{1, 2})
	s.now = s.now.Add(time.Minute)
	s.fault(faults.Continue, 3)
	s.change(nodes{3}, cpg.ReasonNodeDown, 1, 2)
	s.change(nodes{3}, cpg.ReasonNodeUp, 1, 2)
	s.change(nodes{1, 2}, cpg.ReasonNodeUp, 3)
	s.ring(all, 28, all)
	s.emit(3, soak.Event{Event: cpg.Event{Kind: cpg.Resumed}})

	for _, n := range all {
		s.emit(n, soak.Event{Event: cpg.Event{Kind: cpg.Disconnected, Err: ipc.ErrClosed}})
	}
	return s
}

func (s *historyBuilder) tick() time.Time {
	s.now = s.now.Add(time.Millisecond)
	return s.now
}

func (s *historyBuilder) client(n ipc.NodeID) *soak.Client { return s.Clients[n-1] }

func (s *historyBuilder) emit(n ipc.NodeID, e soak.Event) {
	e.At, e.Epoch = s.tick(), s.epoch[n]
	s.client(n).Events = append(s.client(n).Events, e)
}

func (s *historyBuilder) state(n ipc.NodeID, state quorum.State) {
	s.States[n] = append(s.States[n], soak.State{State: state, At: s.tick()})
}

func (s *historyBuilder) fault(a faults.Action, n ipc.NodeID) {
	s.Faults = append(s.Faults, faults.Entry{Step: faults.Step{Action: a, Node: n}, Began: s.tick(), Ended: s.tick()})
}

func (s *historyBuilder) connect(n ipc.NodeID, members ...ipc.NodeID) {
	s.epoch[n]++
	s.emit(n, soak.Event{Event: cpg.Event{Kind: cpg.Connected}})
	s.members[n] = nil
	for _, other := range members {
		if other != n {
			s.members[n] = append(s.members[n], member(other))
		}
	}
	s.change(nodes{n}, cpg.ReasonJoin, n)
}

func (s *historyBuilder) change(told nodes, reason cpg.Reason, who ...ipc.NodeID) {
	for _, n := range told {
		e := cpg.Event{Kind: cpg.MembersChanged, Members: slices.Clone(s.members[n])}
		for _, other := range who {
			c := cpg.Change{Member: member(other), Reason: reason}
			if reason == cpg.ReasonNodeDown {
				e.Left, e.Members = append(e.Left, c), slices.DeleteFunc(e.Members, func(m cpg.Member) bool { return m == c.Member })
			} else {
				e.Joined, e.Members = append(e.Joined, c), append(e.Members, c.Member)
			}
		}
		slices.SortFunc(e.Members, func(a, b cpg.Member) int { return int(a.Node) - int(b.Node) })
		s.members[n] = e.Members
		s.emit(n, soak.Event{Event: e})
	}
}

func (s *historyBuilder) ring(told nodes, seq uint64, of nodes) {
	ring, status := ipc.RingID{Node: of[0], Seq: seq}, quorum.Quorate
	if len(of) == 1 {
		status = quorum.Inquorate
	}
	for _, n := range told {
		s.emit(n, soak.Event{Event: cpg.Event{Kind: cpg.RingChanged, Ring: ring, Nodes: of}})
		s.state(n, quorum.State{Status: status, Ring: ring, Members: of})
	}
}

func (s *historyBuilder) send(to nodes, names ...int) {
	for _, name := range names {
		from := ipc.NodeID(name / 10)
		s.Sends[id(name)] = &soak.Send{Client: s.client(from), Result: soak.Accepted, First: s.epoch[from], Last: s.epoch[from]}
		for _, n := range to {
			s.emit(n, soak.Event{Event: cpg.Event{Kind: cpg.Message, From: member(from)}, ID: id(name)})
		}
	}
}

// find returns the place of a message, or of its Lost, in a node's events.
func (s *historyBuilder) find(n ipc.NodeID, name int) int {
	return slices.IndexFunc(s.client(n).Events, func(e soak.Event) bool { return e.ID == id(name) })
}

func (s *historyBuilder) remove(n ipc.NodeID, name int) {
	i := s.find(n, name)
	s.client(n).Events = slices.Delete(s.client(n).Events, i, i+1)
}

// insert delivers a message to a node, just after another.
func (s *historyBuilder) insert(n ipc.NodeID, name, after int) {
	c, i := s.client(n), s.find(n, after)
	e := c.Events[i]
	e.ID, e.From = id(name), member(ipc.NodeID(name/10))
	c.Events = slices.Insert(c.Events, i+1, e)
}

func (s *historyBuilder) move(n ipc.NodeID, name, after int) {
	s.remove(n, name)
	s.insert(n, name, after)
}
