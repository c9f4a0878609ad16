package upgrade

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// shownShared tells for each mode whether version 1 must see it as shared, and not as
// exclusive.
var shownShared = map[lock.Mode]bool{
	lock.Null: true, lock.ConcurrentRead: true, lock.Shared: true,
	lock.ConcurrentWrite: false, lock.ProtectedWrite: false, lock.Exclusive: false,
}

// holdVersion2 has a program in the space "lockd" hold a lock in each mode, which is also
// its name. The exclusive one has a value. Then an old member comes and goes.
func holdVersion2(t *testing.T, node *ipctest.Node, come, goAway func()) {
	ctx := await.Context(t)
	s, err := lock.Join(ctx, "lockd", &lock.Config{IPC: *node.IPC()})
	require.NoError(t, err)
	defer s.Close()
	held := map[lock.Mode]*lock.Held{}
	for mode := range shownShared {
		if mode == lock.Exclusive {
			held[mode], err = s.Campaign(ctx, mode.String(), []byte("address"))
		} else {
			held[mode], err = s.Lock(ctx, mode.String(), mode)
		}
		require.NoError(t, err)
	}
	token := held[lock.Exclusive].Token()
	waiter, err := s.Enqueue(lock.Request{Name: "exclusive", Mode: lock.ProtectedWrite})
	require.NoError(t, err)
	await.Until(t, "the request waits", func() bool { return len(s.Claims()) == len(held)+1 })
	members := len(s.Status().Members)
	awaitMembers := func(n int) {
		await.Until(t, "the space grants", func() bool {
			now := s.Status()
			return now.State == lock.StateGranting && len(now.Members) == n
		})
	}
	requireLeader := func() {
		for leader, err := range s.Observe(ctx, "exclusive") {
			require.NoError(t, err)
			require.Equal(t, lock.Leader{Known: true, Member: s.Status().Self, Value: []byte("address"), Token: token}, leader)
			break
		}
	}

	come()
	awaitMembers(members + 1)
	_, err = waiter.Wait(ctx)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = s.Lock(ctx, "other", lock.ConcurrentRead)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = s.Campaign(ctx, "other", []byte("address"))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, held[lock.Shared].Convert(ctx, lock.Exclusive), errors.ErrUnsupported)
	requireLeader()
	other, err := s.Lock(ctx, "other", lock.Exclusive)
	require.NoError(t, err)
	require.Greater(t, other.Token(), token)

	goAway()
	awaitMembers(members)
	for mode, h := range held {
		require.NoError(t, h.Context().Err(), "%v", mode)
		require.True(t, slices.ContainsFunc(s.Claims(), func(c lock.Claim) bool {
			return c.Name == mode.String() && c.Held && c.Mode == mode
		}), "%v is held in its own mode again", mode)
	}
	requireLeader()
	require.NoError(t, held[lock.Shared].Convert(ctx, lock.Exclusive))
	require.Greater(t, held[lock.Shared].Token(), other.Token())
}

func TestVersion2LocksBesideRecordedMember(t *testing.T) {
	c := startSimulated(t)
	var p *player
	seen := newReader(t, false)
	come := func() {
		// At its last start in the transcript, node 1 joins with an empty state.
		var join []packet
		for _, s := range readTranscript(t, "lockd") {
			switch {
			case s.node == 1 && s.verb == "start":
				join = nil
			case s.node == 1 && s.verb == "packet":
				join = append(join, s.packet(t))
			}
		}
		p = joinPlayer(t, c.Node(1), "lockd")
		for _, recorded := range join {
			p.play(recorded)
		}
		got := map[string]bool{}
		for _, c := range seen.state(p.peerState, p.ring.Seq).Claims {
			if c.Flags&heldFlag != 0 {
				got[c.Name] = c.Flags&sharedFlag != 0
			}
		}
		want := map[string]bool{}
		for mode, shared := range shownShared {
			want[mode.String()] = shared
		}
		require.Equal(t, want, got)
	}
	goAway := func() {
		// The refused waiter is withdrawn, and the other refused requests are never sent.
		require.Equal(t, `release "exclusive" of 0`, seen.message(p.nextMessage()))
		require.Equal(t, "acquire {Name:other Flags:0 PID:0 Ticket:0 TokenRing:0}", seen.message(p.nextMessage()))
		require.NoError(t, p.Leave(await.Context(t)))
	}
	holdVersion2(t, c.Node(2), come, goAway)
}
