package e2e

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

type lease struct {
	Owner   string
	Address netip.Addr
	Until   time.Time
	Limit   *int
}

type leases struct{ ByOwner map[string]lease }

func grant(s *leases, l lease) (count int) {
	s.ByOwner[l.Owner] = l
	return len(s.ByOwner)
}

func tryOpenState[S, C, R any](t *testing.T, node *ipctest.Node, dir string, apply func(*S, C) R) (*replica.State[S, C, R], error) {
	s, err := replica.OpenState(testhook.With(await.Context(t), shortLog), "test", apply, &replica.Config{IPC: *node.IPC(), Dir: dir})
	t.Cleanup(func() { _ = s.Close() })
	return s, err
}

func openState[S, C, R any](t *testing.T, node *ipctest.Node, dir string, apply func(*S, C) R) *replica.State[S, C, R] {
	s, err := tryOpenState(t, node, dir, apply)
	require.NoError(t, err)
	return s
}

func do[S, C, R any](t *testing.T, s *replica.State[S, C, R], command C) R {
	result, err := s.Do(await.Context(t), command)
	require.NoError(t, err)
	return result
}

// someLeases are enough for a snapshot.
func someLeases() (all []lease) {
	for i := range 40 {
		all = append(all, lease{Owner: strings.Repeat("\xff", i), Address: netip.MustParseAddr("192.0.2.1"), Until: time.Unix(1e9, int64(i)).UTC(), Limit: new(0)})
	}
	return all
}

func hasSomeLeases(t *testing.T, s *replica.State[leases, lease, int]) {
	want := leases{map[string]lease{}}
	for _, l := range someLeases() {
		grant(&want, l)
	}
	require.NoError(t, s.Read(await.Context(t), func(got *leases) { assert.Equal(t, want, *got) }))
}

func TestAStateComesBackExactlyFromSnapshotsAndFromAStoredBackup(t *testing.T) {
	c := simulated(t, 3)
	dirs := []string{t.TempDir(), t.TempDir()}
	first, second := openState(t, c.Node(1), dirs[0], grant), openState(t, c.Node(2), dirs[1], grant)
	third := openState(t, c.Node(3), t.TempDir(), grant)
	for i, l := range someLeases() {
		assert.Equal(t, i+1, do(t, first, l))
	}
	// After a restart, these two have no entries from before their snapshots.
	for i, s := range []*replica.State[leases, lease, int]{first, second} {
		awaitSnapshot(t, s.Replica)
		require.NoError(t, s.Close())
		openState(t, c.Nodes()[i], dirs[i], grant)
	}
	require.NoError(t, third.Close())
	third = openState(t, c.Node(3), t.TempDir(), grant)
	require.NoError(t, third.WaitVoter(await.Context(t)))
	hasSomeLeases(t, third)
	assert.Positive(t, third.Stats().Fetches)

	// It has someLeases.
	c, dir := testcluster.Simulate(t, 1), t.TempDir()
	backup, err := os.Open("testdata/state1")
	require.NoError(t, err)
	defer backup.Close()
	require.NoError(t, replica.Restore(dir, backup))
	hasSomeLeases(t, openState(t, c.Node(1), dir, grant))
}

func TestAStateThatDiffersWithoutOtherResultsIsNoticed(t *testing.T) {
	c := simulated(t, 3)
	first := openState(t, c.Node(1), t.TempDir(), grant)
	openState(t, c.Node(2), t.TempDir(), grant)
	odd := openState(t, c.Node(3), t.TempDir(), func(s *leases, l lease) int {
		l.Until = time.Now()
		return grant(s, l)
	})
	do(t, first, lease{})
	await.Recv(t, odd.Done())
	assert.ErrorIs(t, odd.Err(), replica.ErrDiverged)
	assert.ErrorContains(t, odd.Err(), "node 3 has another than nodes [1 2]")
	await.Until(t, "the others name it", func() bool { return assert.ObjectsAreEqual([]ipc.NodeID{3}, first.Status().Diverged) })
	assert.Equal(t, 2, do(t, first, lease{Owner: "next"}))
}

func TestAReleaseWithMoreFieldsAgreesUntilOneIsSetAndThenNothingIsDropped(t *testing.T) {
	type (
		before struct{ N int }
		after  struct {
			N     int
			Notes map[string]string
			ID    [16]byte
		}
	)
	add := func(s *before, c before) before { s.N += c.N; return *s }
	addMore := func(s *after, c after) after { s.N, s.ID = s.N+c.N, c.ID; return after{N: s.N} }
	c, oldDir, newDir := simulated(t, 3), t.TempDir(), t.TempDir()
	old := openState(t, c.Node(1), oldDir, add)
	upgraded := openState(t, c.Node(2), newDir, addMore)
	openState(t, c.Node(3), t.TempDir(), addMore)
	for i := range 20 {
		require.Equal(t, 2*i+1, do(t, old, before{1}).N)
		require.Equal(t, 2*i+2, do(t, upgraded, after{N: 1}).N)
	}
	for range 60 {
		do(t, upgraded, after{N: 1, ID: [16]byte{1}})
	}
	await.Recv(t, old.Done())
	assert.ErrorContains(t, old.Err(), "another release")
	require.NoError(t, openState(t, c.Node(1), oldDir, addMore).Read(await.Context(t), func(s *after) { assert.Equal(t, 100, s.N) }))

	require.NoError(t, upgraded.Close())
	_, err := tryOpenState(t, c.Node(2), newDir, add)
	assert.ErrorContains(t, err, "lacks")
}

func TestAStateRefusesWhatItCannotStore(t *testing.T) {
	node, ctx := simulated(t, 1).Node(1), await.Context(t)
	_, hidden := tryOpenState(t, node, t.TempDir(), func(*struct{ count int }, int) int { return 0 })
	assert.ErrorContains(t, hidden, ".count is not exported")
	_, command := tryOpenState(t, node, t.TempDir(), func(*int, func()) int { return 0 })
	_, result := tryOpenState(t, node, t.TempDir(), func(*int, int) error { return nil })
	zero, noApply := tryOpenState[int, int, int](t, node, t.TempDir(), nil)
	_, zeroDo := zero.Do(ctx, 0)

	s := openState(t, node, t.TempDir(), grant)
	_, raw := s.Apply(ctx, []byte("text"))
	for i, err := range []error{hidden, command, result, noApply, zeroDo, zero.Read(ctx, func(*int) {}), zero.Close(), raw, s.Read(ctx, nil)} {
		assert.ErrorIs(t, err, ipc.ErrInvalid, "case %d", i)
	}
	assert.Equal(t, 1, do(t, s, lease{}))
	require.NoError(t, s.Close())

	_, err := tryOpenState(t, node, stored(t, "format2/node1"), grant)
	assert.ErrorIs(t, err, replica.ErrForeign)
}

func TestChangesWakesForEachCommandAndEndsWithItsCause(t *testing.T) {
	s := openState(t, simulated(t, 1).Node(1), t.TempDir(), grant)
	do(t, s, lease{})
	var seen []uint64
	for commands, err := range s.Changes(await.Context(t)) {
		if err != nil {
			assert.ErrorIs(t, err, ipc.ErrClosed)
		} else if seen = append(seen, commands); len(seen) < 3 {
			for range commands {
				do(t, s, lease{})
			}
		} else {
			require.NoError(t, s.Close())
		}
	}
	assert.Equal(t, []uint64{1, 2, 4}, seen)

	s = openState(t, testcluster.Simulate(t, 1).Node(1), t.TempDir(), grant)
	ctx, cancel := context.WithCancel(await.Context(t))
	defer cancel()
	var last error
	for _, last = range s.Changes(ctx) {
		cancel()
	}
	assert.ErrorIs(t, last, context.Canceled)
}
