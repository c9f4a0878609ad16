package format

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// Roles is a set of the parts that a member has in Raft's configuration.
type Roles uint32

// An Outgoing member is a voter of the old half of a joint configuration.
const (
	Voter Roles = 1 << iota
	Outgoing
	Learner
)

// A Member is a replica that belongs to the cluster.
type Member struct {
	Node  ipc.NodeID
	ID    uint64
	Roles Roles
}

// Votes reports whether the member counts toward a majority.
func (m Member) Votes() bool { return m.Roles&(Voter|Outgoing) != 0 }

func appendMember(b []byte, m Member) []byte {
	return varint.AppendUints(b, uint64(m.Node), m.ID, uint64(m.Roles))
}

func readMember(d *varint.Decoder) Member { return Member{readNode(d), readID(d), Roles(d.Uint32())} }

// A Roster is the cluster's configuration. Its slices are never changed.
type Roster struct {
	// Index is that of the last change in the log.
	Index   uint64
	Members []Member
	// Retired has the ids of former members, which can never be members again.
	Retired []uint64
}

func appendRoster(b []byte, r Roster) []byte {
	return appendUints(varint.AppendList(varint.AppendUints(b, r.Index), r.Members, appendMember), r.Retired)
}

func readRoster(d *varint.Decoder) Roster {
	return Roster{d.Uint(), varint.List(d, readMember), readUints(d)}
}

// Member returns the member with an id, or else one without roles.
func (r Roster) Member(id uint64) Member {
	return r.find(func(m Member) bool { return m.ID == id })
}

// On returns the member on a node that has one of the roles, or else one without any.
func (r Roster) On(node ipc.NodeID, roles Roles) Member {
	return r.find(func(m Member) bool { return m.Node == node && m.Roles&roles != 0 })
}

func (r Roster) find(matches func(Member) bool) Member {
	if i := slices.IndexFunc(r.Members, matches); i >= 0 {
		return r.Members[i]
	}
	return Member{}
}

// IDs returns those of the members that have a role.
func (r Roster) IDs(role Roles) (ids []uint64) {
	for _, m := range r.Members {
		if m.Roles&role != 0 {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Nodes returns those of the members that have a role, sorted.
func (r Roster) Nodes(role Roles) (nodes []ipc.NodeID) {
	for _, id := range r.IDs(role) {
		nodes = append(nodes, r.Member(id).Node)
	}
	slices.Sort(nodes)
	return nodes
}

// Valid reports whether Raft can start from the roster: it has a voter, and each member
// is there once, with roles that go together.
func (r Roster) Valid() bool {
	seen := map[uint64]bool{}
	for _, m := range r.Members {
		if seen[m.ID] || !slices.Contains([]Roles{Voter, Outgoing, Voter | Outgoing, Learner}, m.Roles) {
			return false
		}
		seen[m.ID] = true
	}
	return len(r.IDs(Voter)) > 0
}

// Joint reports whether one voter is just being swapped for another.
func (r Roster) Joint() bool { return len(r.IDs(Outgoing)) > 0 }

// ConfState returns the roster in Raft's terms.
func (r Roster) ConfState() *pb.ConfState {
	return &pb.ConfState{Voters: r.IDs(Voter), VotersOutgoing: r.IDs(Outgoing), Learners: r.IDs(Learner), AutoLeave: new(r.Joint())}
}

// Changed returns the roster after the change at an index, which has led to the
// configuration cs. If the change has brought a new id, that is on node.
func (r Roster) Changed(index uint64, cs *pb.ConfState, node ipc.NodeID) Roster {
	members := slices.Clone(r.Members)
	for _, id := range cs.GetLearners() {
		if r.Member(id).Roles == 0 {
			members = append(members, Member{Node: node, ID: id})
		}
	}
	next := Roster{Index: index, Retired: slices.Clone(r.Retired)}
	for _, m := range members {
		m.Roles = 0
		for role, ids := range map[Roles][]uint64{Voter: cs.GetVoters(), Outgoing: cs.GetVotersOutgoing(), Learner: cs.GetLearners()} {
			if slices.Contains(ids, m.ID) {
				m.Roles |= role
			}
		}
		if m.Roles == 0 {
			next.Retired = append(next.Retired, m.ID)
		} else {
			next.Members = append(next.Members, m)
		}
	}
	return next
}
