package quorum

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc"
)

// A world plays a daemon and a clock against a tracker, and keeps the truth in
// terms of its own: a node that leaves comes back as a new incarnation.
type world struct {
	*testing.T
	rand    *rand.Rand
	tracker tracker

	ring    ipc.RingID
	members map[ipc.NodeID]int // to their incarnations
	births  int
	decided verdict
	doubt   bool // a node has left since
	stalled bool
	expired bool

	told      State
	toldKnown map[ipc.NodeID]int
}

type verdict struct {
	status  Status
	ring    ipc.RingID
	members map[ipc.NodeID]int
}

const worldNodes = 5

// missing returns the nodes of a whose incarnations are not in b.
func missing(a, b map[ipc.NodeID]int) (ids []ipc.NodeID) {
	for id := ipc.NodeID(1); id <= worldNodes; id++ {
		if a[id] != 0 && a[id] != b[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

func (w *world) status() Status { return Inquorate + Status(w.rand.IntN(2)) }

func (w *world) changeRing() {
	next := map[ipc.NodeID]int{}
	for id := ipc.NodeID(1); id <= worldNodes; id++ {
		switch fate := w.rand.IntN(10); {
		case fate == 0 && id > 1:
		case fate == 1 && id > 1, id == 1 && w.members[id] == 0:
			w.births++
			next[id] = w.births
		default:
			next[id] = w.members[id]
		}
	}
	w.ring = ipc.RingID{Node: 1, Seq: w.ring.Seq + 4}
	w.tracker.take(notice{kind: listNotice, ring: w.ring, members: missing(next, nil), left: missing(w.members, next)})
	w.members, w.doubt = next, w.doubt || missing(w.members, next) != nil
}

func (w *world) decide() {
	w.decided, w.doubt, w.expired = verdict{w.status(), w.ring, w.members}, false, false
	w.tracker.take(notice{kind: verdictNotice, status: w.decided.status, ring: w.ring, members: missing(w.members, nil)})
}

// flip changes the votes of the decided ring, which may be over by now.
func (w *world) flip() {
	status := w.status()
	if w.decided.ring == w.ring || status == Inquorate {
		w.decided.status = status
	}
	w.tracker.take(notice{kind: verdictNotice, status: status, ring: w.decided.ring, members: missing(w.decided.members, nil)})
}

func (w *world) step() {
	switch w.rand.IntN(8) {
	case 0, 1:
		w.changeRing()
	case 2, 3:
		w.decide()
	case 4:
		w.flip()
	case 5:
		w.stalled = !w.stalled
		w.tracker.stalled = w.stalled
	case 6:
		if w.tracker.doubtful() {
			w.tracker.expire()
		}
		w.expired = w.doubt
	case 7:
		w.tracker.take(notice{})
	}
}

func (w *world) check() {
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
	case w.expired, w.doubt && !wasKnown:
		require.Equal(w, State{Err: w.told.Err}, w.told)
		require.ErrorIs(w, w.told.Err, ErrNoVerdict)
	default:
		want := State{Status: w.decided.status, Ring: w.decided.ring, Members: missing(w.decided.members, nil)}
		require.Equal(w, want, State{Status: w.told.Status, Ring: w.told.Ring, Members: w.told.Members, Err: w.told.Err})
		require.Equal(w, w.doubt, w.tracker.doubtful(), "the clock runs while the status rests on a node that has left")
	}
}

func TestTheTrackerTellsTheTruthUnderAnySchedule(t *testing.T) {
	for seed := range uint64(300) {
		w := &world{T: t, rand: rand.New(rand.NewPCG(seed, 0)), tracker: tracker{provider: true}}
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
