package lock_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

func TestOnAStableCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Stable(3))
	for name, test := range map[string]func(*testing.T, []*lock.Space){
		"modes follow the DLM's table":          modesFollowTheTable,
		"nobody overtakes":                      nobodyOvertakes,
		"a cancelled wait leaves nothing":       aCancelledWaitLeavesNothing,
		"conversions go first, or deadlock":     conversionsGoFirstOrDeadlock,
		"a cancelled conversion keeps the mode": aCancelledConversionKeepsTheMode,
		"a holder learns that it is wanted":     aHolderLearnsThatItIsWanted,
		"observers follow the leader":           observersFollowTheLeader,
		"callers exclude each other":            callersExcludeEachOther,
		"a burst beyond the window is served":   aBurstBeyondTheWindowIsServed,
		"a value block follows its lock":        aValueBlockFollowsItsLock,
		"Do unlocks, and a panic is a crash":    doUnlocksAndAPanicIsACrash,
		"Watch and Stats follow the space":      watchAndStatsFollowTheSpace,
		"bad arguments are refused":             badArgumentsAreRefused,
	} {
		t.Run(name, func(t *testing.T) { test(t, joinAll(t, c, lock.Config{})) })
	}
}

func modesFollowTheTable(t *testing.T, s []*lock.Space) {
	var table []string
	for held := lock.Null; held <= lock.Exclusive; held++ {
		h, row := hold(t, s[0], held.String(), held), ""
		assert.Equal(t, held == lock.Exclusive, h.Token() != 0)
		for asked := lock.Null; asked <= lock.Exclusive; asked++ {
			if err := try(t, s[1], held.String(), asked); err == nil {
				row += "y"
			} else if assert.ErrorIs(t, err, lock.ErrTaken) {
				row += "-"
			}
		}
		table = append(table, row)
	}
	assert.Equal(t, []string{"yyyyyy", "yyyyy-", "yyy---", "yy-y--", "yy----", "y-----"}, table)
}

func nobodyOvertakes(t *testing.T, s []*lock.Space) {
	reader := hold(t, s[0], "x", lock.Shared)
	writer, late := queue(t, s[1], "x", lock.Exclusive), queue(t, s[2], "x", lock.Shared)
	assert.ErrorIs(t, try(t, s[2], "x", lock.ConcurrentRead), lock.ErrTaken)
	assert.NoError(t, try(t, s[2], "x", lock.Null))
	flush(t, s[2])
	var listed []string
	for _, c := range s[2].Claims() {
		listed = append(listed, fmt.Sprint(c.Member.Node, c.Mode, c.Held))
	}
	assert.Equal(t, []string{"1 shared true", "2 exclusive false", "3 shared false"}, listed)

	reader.Unlock()
	reader.Unlock()
	assert.ErrorIs(t, await.Cause(t, reader.Context()), ipc.ErrClosed)
	h := granted(t, writer)
	assert.ErrorIs(t, try(t, s[2], "x", lock.Shared), lock.ErrTaken)
	assert.False(t, wait.IsClosed(late.Done()))
	h.Unlock()
	granted(t, late)
}

func aCancelledWaitLeavesNothing(t *testing.T, s []*lock.Space) {
	h := hold(t, s[0], "x", lock.Exclusive)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := queue(t, s[1], "x", lock.Exclusive).Wait(ended)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, fmt.Sprintf(`the lock "x", which node 1 (pid %d) holds`, os.Getpid()))
	_, err = s[1].Lock(ended, "free", lock.Exclusive)
	assert.ErrorIs(t, err, context.Canceled)
	h.Unlock()
	flush(t, s[0])

	// Here the cancellation races with the grant.
	for range 100 {
		p, err := s[1].Enqueue(lock.Request{Name: "x", Mode: lock.Exclusive})
		require.NoError(t, err)
		if h, err := p.Wait(ended); err == nil {
			h.Unlock()
		}
	}
	flush(t, s[1])
	assert.Empty(t, s[1].Claims())
}

// convert begins a conversion, and waits until it is in the table.
func convert(ctx context.Context, t *testing.T, s *lock.Space, h *lock.Held, mode lock.Mode) func() error {
	result := await.Background(func() error { return h.Convert(ctx, mode) })
	await.Until(t, "the conversion waits", func() bool {
		return slices.ContainsFunc(s.Claims(), func(c lock.Claim) bool { return c.Converting != 0 })
	})
	return result
}

func conversionsGoFirstOrDeadlock(t *testing.T, s []*lock.Space) {
	ctx := await.Context(t)
	a, b := hold(t, s[0], "x", lock.Shared), hold(t, s[1], "x", lock.Shared)
	waiter := queue(t, s[2], "x", lock.Exclusive)
	converted := convert(ctx, t, s[0], a, lock.Exclusive)
	assert.ErrorIs(t, a.Convert(ctx, lock.Null), ipc.ErrInvalid)
	assert.ErrorIs(t, b.Convert(ctx, lock.Exclusive), lock.ErrDeadlock)
	assert.NoError(t, b.Context().Err())

	require.NoError(t, b.Convert(ctx, lock.Null))
	require.NoError(t, converted())
	token := a.Token()
	assert.NotZero(t, token)
	require.NoError(t, a.Convert(ctx, lock.Null))
	assert.Equal(t, token, a.Token())
	assert.Greater(t, granted(t, waiter).Token(), token)

	converted = convert(ctx, t, s[0], a, lock.Shared)
	a.Unlock()
	assert.ErrorIs(t, converted(), ipc.ErrClosed)
}

func aCancelledConversionKeepsTheMode(t *testing.T, s []*lock.Space) {
	a, b := hold(t, s[0], "x", lock.Shared), hold(t, s[1], "x", lock.Shared)
	ctx, cancel := context.WithCancel(t.Context())
	converted := convert(ctx, t, s[0], a, lock.ConcurrentWrite)
	assert.ErrorIs(t, try(t, s[2], "x", lock.Shared), lock.ErrTaken)
	cancel()
	assert.ErrorIs(t, converted(), context.Canceled)
	b.Unlock()
	flush(t, s[0])
	flush(t, s[1])
	assert.ErrorIs(t, try(t, s[2], "x", lock.ConcurrentWrite), lock.ErrTaken)
	assert.NoError(t, try(t, s[2], "x", lock.Shared))

	require.NoError(t, a.Convert(await.Context(t), lock.ConcurrentWrite))
	flush(t, s[0])
	assert.NoError(t, try(t, s[2], "x", lock.ConcurrentWrite))
}

func aHolderLearnsThatItIsWanted(t *testing.T, s []*lock.Space) {
	h := hold(t, s[0], "x", lock.Exclusive)
	wanted := h.Wanted()
	assert.ErrorIs(t, try(t, s[0], "x", lock.Shared), lock.ErrTaken)
	assert.False(t, wait.IsClosed(wanted))
	reader := queue(t, s[1], "x", lock.Shared)
	await.Recv(t, wanted)

	require.NoError(t, h.Convert(await.Context(t), lock.Shared))
	other := granted(t, reader)
	flush(t, s[0])
	assert.False(t, wait.IsClosed(h.Wanted()))
	queue(t, s[2], "x", lock.Exclusive)
	await.Recv(t, h.Wanted())
	await.Recv(t, other.Wanted())
}

func observersFollowTheLeader(t *testing.T, s []*lock.Space) {
	ctx := await.Context(t)
	next, stop := iter.Pull2(s[2].Observe(ctx, "x"))
	defer stop()
	expect := func(want lock.Leader) {
		t.Helper()
		got, err, _ := next()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	expect(lock.Leader{})
	first, err := s[0].Campaign(ctx, "x", []byte("one"))
	require.NoError(t, err)
	expect(lock.Leader{Known: true, Member: s[0].Status().Self, Value: []byte("one"), Token: first.Token()})

	p, err := s[1].Enqueue(lock.Request{Name: "x", Mode: lock.Exclusive, Value: []byte("two")})
	require.NoError(t, err)
	flush(t, s[1])
	require.NoError(t, s[0].Close())
	second := granted(t, p)
	await.Until(t, "the observer's node has seen the grant", func() bool { return s[2].Status().State == lock.StateGranting && len(s[2].Claims()) == 1 })
	expect(lock.Leader{Known: true, Member: s[1].Status().Self, Value: []byte("two"), Token: second.Token()})

	require.NoError(t, s[2].Leave(ctx))
	expect(lock.Leader{})
	_, _, more := next()
	assert.False(t, more)
}

func callersExcludeEachOther(t *testing.T, s []*lock.Space) {
	ctx := await.Context(t)
	var callers sync.WaitGroup
	var inside sync.Mutex
	var last uint64
	for i := range 12 {
		callers.Go(func() {
			for range 50 {
				h, err := s[i%3].Lock(ctx, "x", lock.Exclusive)
				if !assert.NoError(t, err) || !assert.True(t, inside.TryLock()) {
					return
				}
				assert.Greater(t, h.Token(), last)
				last = h.Token()
				inside.Unlock()
				h.Unlock()
			}
		})
	}
	await.Return(t, callers.Wait)
}

func aBurstBeyondTheWindowIsServed(t *testing.T, s []*lock.Space) {
	var burst []*lock.Pending
	for i := range 1000 {
		p, err := s[0].Enqueue(lock.Request{Name: fmt.Sprint(i), Mode: lock.Exclusive, Value: make([]byte, lock.MaxValueBytes)})
		require.NoError(t, err)
		burst = append(burst, p)
	}
	granted(t, burst[len(burst)-1])
	assert.True(t, wait.IsClosed(burst[0].Done()))
}

func aValueBlockFollowsItsLock(t *testing.T, s []*lock.Space) {
	ctx := await.Context(t)
	require.NoError(t, try(t, s[2], "y", lock.Null))
	expect := func(h *lock.Held, want string, wantValid bool) {
		t.Helper()
		value, valid := h.Value()
		assert.Equal(t, want, string(value))
		assert.Equal(t, wantValid, valid)
	}
	keeper, writer := hold(t, s[0], "x", lock.ConcurrentRead), hold(t, s[1], "x", lock.ProtectedWrite)
	expect(writer, "", true)
	assert.ErrorIs(t, keeper.SetValue(nil), ipc.ErrInvalid)
	assert.ErrorIs(t, writer.SetValue(make([]byte, lock.MaxBlockBytes+1)), ipc.ErrInvalid)
	require.NoError(t, writer.SetValue([]byte("one")))
	early := hold(t, s[2], "x", lock.ConcurrentRead)
	expect(early, "", true)
	early.Unlock()
	require.NoError(t, writer.Convert(ctx, lock.Shared))
	require.NoError(t, keeper.Convert(ctx, lock.Shared))
	expect(keeper, "one", true)

	require.NoError(t, keeper.Convert(ctx, lock.Null))
	require.NoError(t, writer.Convert(ctx, lock.Exclusive))
	require.NoError(t, writer.SetValue([]byte("two")))
	writer.Unlock()
	require.NoError(t, s[1].Close())
	expect(hold(t, s[2], "x", lock.Exclusive), "two", true)

	require.NoError(t, s[2].Close())
	require.NoError(t, keeper.Convert(ctx, lock.Exclusive))
	expect(keeper, "", false)
	keeper.Unlock()
	expect(hold(t, s[0], "x", lock.Shared), "", true)
}

func doUnlocksAndAPanicIsACrash(t *testing.T, s []*lock.Space) {
	outer, cancel := context.WithCancel(await.Context(t))
	failure := errors.New("failure")
	assert.Equal(t, failure, s[0].Do(outer, "x", lock.Exclusive, func(ctx context.Context, h *lock.Held) error {
		assert.WithinRange(t, h.Expiry(), time.Now(), time.Now().Add(s[0].Stats().Lease))
		assert.NoError(t, s[0].Do(ctx, "inner", lock.Shared, func(context.Context, *lock.Held) error { return nil }))
		cancel()
		assert.Error(t, ctx.Err())
		assert.ErrorIs(t, try(t, s[1], "x", lock.Shared), lock.ErrTaken)
		return failure
	}))
	assert.PanicsWithValue(t, "boom", func() {
		_ = s[0].Do(await.Context(t), "x", lock.Exclusive, func(context.Context, *lock.Held) error { panic("boom") })
	})
	await.Recv(t, s[0].Done())
	assert.Equal(t, 1, s[0].Stats().Held)
	assert.ErrorIs(t, s[1].Do(await.Context(t), "x", lock.Shared, func(context.Context, *lock.Held) error { return s[1].Close() }), lock.ErrLost)
}

func watchAndStatsFollowTheSpace(t *testing.T, s []*lock.Space) {
	hold(t, s[0], "x", lock.Shared).Unlock()
	members := 0
	for status, err := range s[0].Watch(await.Context(t)) {
		require.NoError(t, err)
		if members == 0 {
			assert.Equal(t, s[0].Status(), status)
			require.NoError(t, s[1].Close())
		}
		if members = len(status.Members); members == 2 {
			require.NoError(t, s[0].Close())
		}
	}
	assert.Equal(t, 2, members)
	assert.EqualValues(t, 1, s[0].Stats().Grants)
	assert.Positive(t, s[0].Stats().Renewals)
}

func TestStatesAndModesMarshalAsTheirNames(t *testing.T) {
	type both struct {
		State      lock.State
		Mode, None lock.Mode
	}
	want, got := both{State: lock.StateWaiting, Mode: lock.ProtectedWrite}, both{}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	assert.JSONEq(t, `{"State":"waiting","Mode":"protected-write","None":""}`, string(text))
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)
	assert.ErrorIs(t, got.Mode.UnmarshalText([]byte("EX")), ipc.ErrInvalid)
}

func badArgumentsAreRefused(t *testing.T, s []*lock.Space) {
	ctx := await.Context(t)
	for _, r := range []lock.Request{
		{Mode: lock.Shared},
		{Name: strings.Repeat("x", lock.MaxNameBytes+1), Mode: lock.Shared},
		{Name: "x"},
		{Name: "x", Mode: lock.Exclusive + 1},
		{Name: "x", Mode: lock.Exclusive, Value: make([]byte, lock.MaxValueBytes+1)},
	} {
		_, err := s[0].Enqueue(r)
		assert.ErrorIs(t, err, ipc.ErrInvalid)
	}
	assert.ErrorIs(t, hold(t, s[0], "x", lock.Shared).Convert(ctx, -1), ipc.ErrInvalid)
	assert.ErrorIs(t, s[0].ConfirmFenced(ctx, 2), ipc.ErrInvalid)
	assert.ErrorIs(t, firstError(s[0].Observe(ctx, "")), ipc.ErrInvalid)
	_, err := lock.Join(ctx, "", nil)
	assert.ErrorIs(t, err, ipc.ErrInvalid)
	_, err = lock.Join(ctx, "x", &lock.Config{IPC: ipc.Config{SocketDir: t.TempDir()}, StopTime: -1})
	assert.ErrorIs(t, err, ipc.ErrInvalid)
	assert.ErrorIs(t, s[0].Do(ctx, "x", lock.Null, nil), ipc.ErrInvalid)
}

func firstError(leaders iter.Seq2[lock.Leader, error]) error {
	for _, err := range leaders {
		return err
	}
	return errors.New("nothing was yielded")
}

func TestZeroValuesGiveErrInvalid(t *testing.T) {
	ctx, s, h, p := t.Context(), new(lock.Space), new(lock.Held), new(lock.Pending)
	for i, err := range []error{
		testutil.ErrorOf(s.Lock(ctx, "x", lock.Shared)), testutil.ErrorOf(s.TryLock(ctx, "x", lock.Shared)), testutil.ErrorOf(s.Campaign(ctx, "x", nil)),
		firstError(s.Observe(ctx, "x")), s.Flush(ctx), s.ConfirmFenced(ctx, 1), s.Status().Err, s.Leave(ctx), s.Close(), s.Err(),
		h.SetValue(nil), h.Convert(ctx, lock.Shared), context.Cause(h.Context()), testutil.ErrorOf(p.Wait(ctx)),
	} {
		assert.ErrorIs(t, err, ipc.ErrInvalid, "call %d", i)
	}
	h.Unlock()
	p.Cancel()
	assert.True(t, wait.IsClosed(s.Done()) && wait.IsClosed(p.Done()) && wait.IsClosed(h.Wanted()))
	assert.Zero(t, h.Token())
	assert.Empty(t, s.Claims())
}

func TestClosingEndsHoldersAndWaitersAndFreesTheName(t *testing.T) {
	t.Parallel()
	n, cfg := testcluster.Simulate(t, 1).Node(1), lock.Config{Dir: t.TempDir()}
	for _, end := range []func(*lock.Space) error{(*lock.Space).Close, func(s *lock.Space) error { return s.Leave(await.Context(t)) }} {
		s := join(t, n, cfg)
		require.NoError(t, try(t, s, "x", lock.Exclusive), "a try waits for the first view")
		h, p := hold(t, s, "x", lock.Exclusive), queue(t, s, "x", lock.Shared)
		assert.NoError(t, s.Err())
		require.NoError(t, end(s))
		assert.True(t, wait.IsClosed(s.Done()) && wait.IsClosed(h.Context().Done()))
		assert.ErrorIs(t, await.Cause(t, h.Context()), lock.ErrLost)
		_, err := p.Wait(await.Context(t))
		for _, err := range []error{err, await.Cause(t, h.Context()), s.Err(), try(t, s, "y", lock.Shared), s.Leave(await.Context(t))} {
			assert.ErrorIs(t, err, ipc.ErrClosed)
		}
		h.Unlock()
	}
}

func TestASpaceThatGivesUpEndsItsWaits(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	s := join(t, n, lock.Config{IPC: ipc.Config{NoReconnect: true}})
	h, p := hold(t, s, "x", lock.Exclusive), queue(t, s, "x", lock.Shared)
	require.NoError(t, n.Kill())
	_, err := p.Wait(await.Context(t))
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, await.Cause(t, h.Context()), lock.ErrLost)
	await.Recv(t, s.Done())
	assert.ErrorIs(t, s.Err(), ipc.ErrGaveUp)
}

func TestAnOrderlyEndLogsNoWarning(t *testing.T) {
	t.Parallel()
	log := new(await.Log)
	s := join(t, testcluster.Simulate(t, 1).Node(1), lock.Config{IPC: ipc.Config{Logger: log.Logger()}})
	hold(t, s, "x", lock.Exclusive).Unlock()
	require.NoError(t, s.Leave(await.Context(t)))
	assert.NotContains(t, await.WithoutDelays(log.String()), "level=WARN")
}
