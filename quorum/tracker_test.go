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

func (w *simDaemon) status() Status { return Inquorate + Status(w.rand.IntN(2)) }

func (w *simDaemon) changeRing() {
	next := map[ipc.NodeID]int{}
	for id := ipc.NodeID(1); id <= simNodes; id++ {
		switch roll := w.rand.IntN(10); {
		case roll == 0 && id > 1:
		case roll == 1 && id > 1, id == 1 && w.members[id] == 0:
			w.lastIncarnation++
			next[id] = w.lastIncarnation
		default:
			next[id] = w.members[id]
		}
	}
	w.ring = ipc.RingID{Node: 1, Seq: w.ring.Seq + 4}
	w.tracker.take(notice{kind: listNotice, ring: w.ring, members: missing(next, nil), left: missing(w.members, next)})
	w.members, w.nodeLeft = next, w.nodeLeft || missing(w.members, next) != nil
}

func (w *simDaemon) decide() {
	w.decided, w.nodeLeft, w.expired = verdict{w.status(), w.ring, w.members}, false, false
	w.tracker.take(notice{kind: verdictNotice, status: w.decided.status, ring: w.ring, members: missing(w.members, nil)})
}

// flip changes the votes of the decided ring, which may be over by now.
func (w *simDaemon) flip() {
	status := w.status()
	if w.decided.ring == w.ring || status == Inquorate {
		w.decided.status = status
	}
	w.tracker.take(notice{kind: verdictNotice, status: status, ring: w.decided.ring, members: missing(w.decided.members, nil)})
}

func (w *simDaemon) step() {
	switch w.rand.IntN(8) {
	case 0, 1:
		w.changeRing()
	case 2, 3:
		w.decide()
	case 4:
		w.flip()
	case 5:
		w.stalled = !w.stalled
		w.tracker.stall = nil
		if w.stalled {
			w.tracker.stall = ipc.ErrStalled
		}
	case 6:
		if w.tracker.doubtful() {
			w.tracker.expire()
		}
		w.expired = w.nodeLeft
	case 7:
		w.tracker.take(notice{})
	}
}

func (w *simDaemon) check() {
	wasKnown := w.told.Status != Unknown
	if s, news := w.tracker.next(); news {
		require.NotEqual(w, w.told, s, "no state is told twice")
		if s.Status != Unknown {
			if w.toldKnown != nil {
				require.Equal(w, missing(w.toldKnown, w.decided.members), s.Left)
				require.Equal(w, missing(w.decided.members, w.toldKnown), s.Joined)
			} else {
				require.Empty(w, slices.Concat(s.Joined, s.Left))
			}
			w.toldKnown = w.decided.members
		}
		w.told = s
	}
	switch {
	case w.stalled:
		require.Equal(w, State{Err: ipc.ErrStalled}, w.told)
	case w.expired, w.nodeLeft && !wasKnown:
		require.Equal(w, State{Err: w.told.Err}, w.told)
		require.ErrorIs(w, w.told.Err, ErrNoVerdict)
	default:
		want := State{Status: w.decided.status, Ring: w.decided.ring, Members: missing(w.decided.members, nil)}
		require.Equal(w, want, State{Status: w.told.Status, Ring: w.told.Ring, Members: w.told.Members, Err: w.told.Err})
		require.Equal(w, w.nodeLeft, w.tracker.doubtful(), "the clock runs while the status rests on a node that has left")
	}
}

func TestTheTrackerTellsTheTruthUnderAnySchedule(t *testing.T) {
	for seed := range uint64(300) {
		w := &simDaemon{T: t, rand: rand.New(rand.NewPCG(seed, 0)), tracker: tracker{provider: true}}
		func() {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			w.changeRing()
			w.decide()
			for range 100 {
				w.check()
				w.step()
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
