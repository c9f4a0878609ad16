package quorum

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc"
)

// A simDaemon drives a tracker as a daemon and a clock would. It keeps its own
// record of the true state, in which a node that leaves comes back as a new
// incarnation.
type simDaemon struct {
	*testing.T
	rand    *rand.Rand
	tracker tracker

	ring            ipc.RingID
	members         map[ipc.NodeID]int // to their incarnations
	lastIncarnation int
	decided         verdict
	nodeLeft        bool // a node has left since
	stalled         bool
	expired         bool

	told      State
	toldKnown map[ipc.NodeID]int
}

type verdict struct {
	status  Status
	ring    ipc.RingID
	members map[ipc.NodeID]int
}

const simNodes = 5

// missing returns the nodes of a whose incarnations are not in b.
func missing(a, b map[ipc.NodeID]int) (ids []ipc.NodeID) {
	for id := ipc.NodeID(1); id <= simNodes; id++ {
		if a[id] != 0 && a[id] != b[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

func (d *simDaemon) status() Status { return Inquorate + Status(d.rand.IntN(2)) }

func (d *simDaemon) changeRing() {
	next := map[ipc.NodeID]int{}
	for id := ipc.NodeID(1); id <= simNodes; id++ {
		switch roll := d.rand.IntN(10); {
		case roll == 0 && id > 1:
		case roll == 1 && id > 1, id == 1 && d.members[id] == 0:
			d.lastIncarnation++
			next[id] = d.lastIncarnation
		default:
			next[id] = d.members[id]
		}
	}
	d.ring = ipc.RingID{Node: 1, Seq: d.ring.Seq + 4}
	d.tracker.take(notice{kind: listNotice, ring: d.ring, members: missing(next, nil), left: missing(d.members, next)})
	d.members, d.nodeLeft = next, d.nodeLeft || missing(d.members, next) != nil
}

func (d *simDaemon) decide() {
	d.decided, d.nodeLeft, d.expired = verdict{d.status(), d.ring, d.members}, false, false
	d.tracker.take(notice{kind: verdictNotice, status: d.decided.status, ring: d.ring, members: missing(d.members, nil)})
}

// flip changes the votes of the decided ring, which may be over by now.
func (d *simDaemon) flip() {
	status := d.status()
	if d.decided.ring == d.ring || status == Inquorate {
		d.decided.status = status
	}
	d.tracker.take(notice{kind: verdictNotice, status: status, ring: d.decided.ring, members: missing(d.decided.members, nil)})
}

func (d *simDaemon) step() {
	switch d.rand.IntN(8) {
	case 0, 1:
		d.changeRing()
	case 2, 3:
		d.decide()
	case 4:
		d.flip()
	case 5:
		d.stalled = !d.stalled
		d.tracker.stall = nil
		if d.stalled {
			d.tracker.stall = ipc.ErrStalled
		}
	case 6:
		if d.tracker.doubtful() {
			d.tracker.expire()
		}
		d.expired = d.nodeLeft
	case 7:
		d.tracker.take(notice{})
	}
}

func (d *simDaemon) check() {
	wasKnown := d.told.Status != Unknown
	if s, news := d.tracker.next(); news {
		require.NotEqual(d, d.told, s, "no state is told twice")
		if s.Status != Unknown {
			if d.toldKnown != nil {
				require.Equal(d, missing(d.toldKnown, d.decided.members), s.Left)
				require.Equal(d, missing(d.decided.members, d.toldKnown), s.Joined)
			} else {
				require.Empty(d, slices.Concat(s.Joined, s.Left))
			}
			d.toldKnown = d.decided.members
		}
		d.told = s
	}
	switch {
	case d.stalled:
		require.Equal(d, State{Err: ipc.ErrStalled}, d.told)
	case d.expired, d.nodeLeft && !wasKnown:
		require.Equal(d, State{Err: d.told.Err}, d.told)
		require.ErrorIs(d, d.told.Err, ErrNoVerdict)
	default:
		want := State{Status: d.decided.status, Ring: d.decided.ring, Members: missing(d.decided.members, nil)}
		require.Equal(d, want, State{Status: d.told.Status, Ring: d.told.Ring, Members: d.told.Members, Err: d.told.Err})
		require.Equal(d, d.nodeLeft, d.tracker.doubtful(), "the clock runs while the status rests on a node that has left")
	}
}

func TestTheTrackerTellsTheTruthUnderAnySchedule(t *testing.T) {
	for seed := range uint64(300) {
		d := &simDaemon{T: t, rand: rand.New(rand.NewPCG(seed, 0)), tracker: tracker{provider: true}}
		func() {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			d.changeRing()
			d.decide()
			for range 100 {
				d.check()
				d.step()
			}
		}()
	}
}

func TestANodeListAloneIsNoState(t *testing.T) {
	tr := tracker{provider: true}
	tr.take(notice{kind: listNotice, ring: ipc.RingID{Node: 1, Seq: 9}, members: []ipc.NodeID{1}})
	tr.take(notice{kind: verdictNotice, status: Quorate, ring: ipc.RingID{Node: 1, Seq: 5}, members: []ipc.NodeID{1, 2}})
	_, news := tr.next()
	require.False(t, news, "the verdict is on an earlier ring")

	require.True(t, tr.doubtful())
	tr.expire()
	s, _ := tr.next()
	require.Equal(t, State{Err: ErrNoVerdict}, s)
	_, news = tr.next()
	require.False(t, news)
	require.False(t, tr.doubtful())
}

func TestWithoutAProviderModel0KnowsNoMembers(t *testing.T) {
	var tr tracker
	tr.take(notice{kind: verdictNotice, status: Quorate})
	s, news := tr.next()
	require.True(t, news)
	require.Equal(t, State{Status: Quorate}, s)
}
