package lock

import (
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// The flags of a state.
const canFenceFlag, keptQuorumFlag = 1, 2

// A state is what a member hands over.
type state struct {
	token      uint64
	clock      time.Time
	fenceState fence.State
	claims     []claim

	origin uint64 // see machine.origin
	// recordedIn is the origin in the record that the member has found at its start,
	// if that says that its own node may have holders. Otherwise it is 0.
	recordedIn uint64
	absentees  []absentee
}

func (s *state) encode() []byte {
	f := &s.fenceState
	flags := varint.Bit(f.CanFence)*canFenceFlag | varint.Bit(f.KeptQuorum)*keptQuorumFlag
	b := make([]byte, 0, 128+RequestOverhead*len(s.claims))
	b = varint.AppendUints(b, stateVersion, protocolVersion, s.token, uint64(max(s.clock.UnixMicro(), 0)), flags)
	b = varint.AppendUints(b, uint64(f.Stamp.Ring.Node), f.Stamp.Ring.Seq, uint64(f.Stamp.View))
	b = varint.AppendList(b, f.Configured, varint.AppendUint)
	b = varint.AppendList(b, f.Suspects, appendMember)
	b = varint.AppendList(b, f.Pending, appendAction)
	b = varint.AppendUints(appendClaims(b, s.claims), s.origin, s.recordedIn)
	return varint.AppendList(b, s.absentees, func(b []byte, a absentee) []byte {
		return appendClaims(varint.AppendUints(appendMember(b, a.Member), varint.Bit(a.unknown)), a.claims)
	})
}

func appendMember(b []byte, m view.Member) []byte {
	return varint.AppendUints(b, uint64(m.Node), uint64(m.PID), m.Incarnation)
}

// appendClaims writes the claims, and then the details of those that have any.
func appendClaims(b []byte, claims []claim) []byte {
	var detailed []int
	b = varint.AppendUints(b, uint64(len(claims)))
	for i := range claims {
		c := &claims[i]
		b = appendClaim(b, c)
		if c.needsDetails() || c.want != 0 || c.lost {
			detailed = append(detailed, i)
		}
	}
	return varint.AppendList(b, detailed, func(b []byte, i int) []byte {
		return appendDetails(varint.AppendUints(b, uint64(i)), &claims[i])
	})
}

func decodeState(data []byte, member int) (state, error) {
	d := &varint.Decoder{Rest: data}
	if v := d.Uint(); v != stateVersion {
		d.Fail(fmt.Errorf("it has version %d of the format, and this program knows only states of version %d", v, stateVersion))
	}
	if v := d.Uint(); v < protocolVersion {
		d.Fail(fmt.Errorf("it has version %d of the protocol, so that release is too old", v))
	}
	s := state{token: d.Uint(), clock: time.UnixMicro(d.Int64())}
	f, flags := &s.fenceState, d.Uint()
	f.CanFence, f.KeptQuorum = flags&canFenceFlag != 0, flags&keptQuorumFlag != 0
	f.Stamp = fence.Stamp{Ring: ipc.RingID{Node: readNode(d), Seq: d.Uint()}, View: view.ID(d.Uint())}
	f.Configured = varint.List(d, readNode)
	f.Suspects = varint.List(d, readMember)
	f.Pending = varint.List(d, readAction)
	s.claims, s.origin, s.recordedIn = readClaims(d, member), d.Uint(), d.Uint()
	s.absentees = varint.List(d, func(d *varint.Decoder) absentee {
		return absentee{Member: readMember(d), unknown: d.Uint()&1 != 0, claims: readClaims(d, 0)}
	})
	if d.Err != nil {
		return state{}, d.Err
	}
	return s, nil
}

func readMember(d *varint.Decoder) (m view.Member) {
	m.Node, m.PID, m.Incarnation = readNode(d), d.Uint32(), d.Uint()
	return m
}

func readClaims(d *varint.Decoder, member int) []claim {
	const shortestClaim = 6
	claims := make([]claim, d.Count(shortestClaim))
	for i := range claims {
		readClaim(d, &claims[i], member)
	}
	for n := d.Count(1); n > 0 && d.Err == nil; n-- {
		if i := d.Uint(); i < uint64(len(claims)) {
			readDetails(d, &claims[i])
		} else {
			d.Fail(fmt.Errorf("there is no claim %d to add details to", i))
		}
	}
	return claims
}
