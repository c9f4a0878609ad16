package lock

import (
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// The flags of a state.
const canFenceFlag, keptQuorumFlag = 1, 2

// A state is what a member hands over. It is always written as version 1, and the
// fields of version 2 follow that.
type state struct {
	highestVersion uint64
	token          uint64
	clock          time.Time
	fenceState     fence.State
	claims         []claim

	origin uint64 // see machine.origin
	// recordedIn is the origin in the record that the member has found at its start,
	// if that says that its own node may have holders. Otherwise it is 0.
	recordedIn uint64
	absentees  []absentee
}

func (s *state) encode() []byte {
	f := &s.fenceState
	b := make([]byte, 0, 128+RequestOverhead*len(s.claims))
	b = put(b, version1, s.highestVersion, s.token, uint64(max(s.clock.UnixMicro(), 0)))
	b = put(b, flagIf(f.CanFence, canFenceFlag)|flagIf(f.KeptQuorum, keptQuorumFlag), uint64(f.Stamp.Ring.Node), f.Stamp.Ring.Seq, uint64(f.Stamp.View))
	b = put(b, uint64(len(f.Configured)))
	for _, node := range f.Configured {
		b = put(b, uint64(node))
	}
	b = put(b, uint64(len(f.Suspects)))
	for _, m := range f.Suspects {
		b = putMember(b, m)
	}
	b = put(b, uint64(len(f.Pending)))
	for _, a := range f.Pending {
		b = putAction(b, a)
	}
	b = putClaims(b, s.claims)
	if s.highestVersion < version2 {
		return b
	}
	b = putAllDetails(b, s.claims)
	b = put(b, s.origin, s.recordedIn, uint64(len(s.absentees)))
	for _, a := range s.absentees {
		b = put(putMember(b, a.Member), flagIf(a.unknown, 1))
		b = putAllDetails(putClaims(b, a.claims), a.claims)
	}
	return b
}

func putMember(b []byte, m view.Member) []byte {
	return put(b, uint64(m.Node), uint64(m.PID), m.Incarnation)
}

func putClaims(b []byte, claims []claim) []byte {
	b = put(b, uint64(len(claims)))
	for i := range claims {
		b = putClaim(b, &claims[i])
	}
	return b
}

// putAllDetails writes the details of the claims that version 1 cannot express.
func putAllDetails(b []byte, claims []claim) []byte {
	var detailed []int
	for i := range claims {
		if c := &claims[i]; c.needsVersion2() || c.want != 0 || c.lost {
			detailed = append(detailed, i)
		}
	}
	b = put(b, uint64(len(detailed)))
	for _, i := range detailed {
		b = putDetails(put(b, uint64(i)), &claims[i])
	}
	return b
}

func decodeState(data []byte, member int) (state, error) {
	d := decoder{rest: data}
	if v := d.number(); d.err == nil && v != version1 {
		d.fail(fmt.Errorf("it has version %d of the format, and this program knows only states of version %d", v, version1))
	}
	s := state{highestVersion: d.number(), token: d.number(), clock: time.UnixMicro(int64(d.number()))}
	f, flags := &s.fenceState, d.number()
	f.CanFence, f.KeptQuorum = flags&canFenceFlag != 0, flags&keptQuorumFlag != 0
	f.Stamp = fence.Stamp{Ring: ipc.RingID{Node: d.node(), Seq: d.number()}, View: view.ID(d.number())}
	f.Configured = decodeList(&d, d.node)
	f.Suspects = decodeList(&d, d.member)
	f.Pending = decodeList(&d, d.action)
	s.claims = d.claims(member)
	if s.highestVersion >= version2 {
		d.allDetails(s.claims)
		s.origin, s.recordedIn = d.number(), d.number()
		s.absentees = decodeList(&d, func() absentee {
			a := absentee{Member: d.member(), unknown: d.number()&1 != 0, claims: d.claims(0)}
			d.allDetails(a.claims)
			return a
		})
	}
	if d.err != nil {
		return state{}, d.err
	}
	return s, nil
}

func (d *decoder) member() (m view.Member) {
	m.Node, m.PID, m.Incarnation = d.node(), uint32(d.number()), d.number()
	return m
}

func (d *decoder) claims(member int) []claim {
	const shortestClaim = 6
	claims := make([]claim, d.count(shortestClaim))
	for i := range claims {
		d.claim(&claims[i], member)
	}
	return claims
}

func (d *decoder) allDetails(claims []claim) {
	for n := d.count(1); n > 0 && d.err == nil; n-- {
		if i := d.number(); i < uint64(len(claims)) {
			d.details(&claims[i])
		} else {
			d.fail(fmt.Errorf("there is no claim %d to add details to", i))
		}
	}
}
