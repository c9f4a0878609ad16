package view_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// impatient is for a member whose peers are all meant to be left out.
var impatient = &view.Config{ExcludeAfter: 50 * time.Millisecond}

func TestAProcessThatNeverSpeaksIsLeftOutAndIsInNoLeft(t *testing.T) {
	t.Parallel()
	c := shared(t)
	a := join(t, c.Node(1), impatient)
	awaitView(true, a)
	silent, err := cpg.Join(a.ctx, t.Name(), &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer silent.Close()

	e := a.next(view.Exchange)
	assert.Equal(t, []cpg.Member{silent.Self()}, e.View.Excluded)
	assert.Empty(t, e.Left)
	require.NoError(t, a.HandOver(e.View.ID, nil))
	a.next(view.Installed)
	require.NoError(t, a.Send(a.ctx, []byte("hello")))
	assert.Equal(t, "hello", string(a.next(view.Message).Data))

	require.NoError(t, silent.Close())
	e = a.next(view.Exchange)
	assert.Empty(t, e.View.Excluded)
	assert.Empty(t, e.Left)
}

func TestAFirstMemberGoesOnWithoutAProcessThatWasThereBefore(t *testing.T) {
	t.Parallel()
	c := shared(t)
	silent, err := cpg.Join(await.Context(t), t.Name(), &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer silent.Close()
	e := awaitView(true, join(t, c.Node(1), impatient))[0]
	assert.Equal(t, []cpg.Member{silent.Self()}, e.View.Excluded)
}

func TestAProgramThatHandsNothingOverIsPutOutAndComesBackAsANewMember(t *testing.T) {
	t.Parallel()
	c := shared(t)
	hung := join(t, c.Node(2), unprobed)
	awaitView(true, hung)
	old, acting := hung.Self(), hung.WhileQuorate(context.Background())

	a := join(t, c.Node(1), &view.Config{ExcludeAfter: time.Second})
	awaitView(true, a)
	await.Recv(t, acting.Done())
	assert.ErrorIs(t, context.Cause(acting), view.ErrExcluded)
	assert.ErrorIs(t, hung.next(view.QuorumLost).Err, view.ErrExcluded)
	assert.ErrorIs(t, hung.next(view.Disconnected).Err, view.ErrExcluded)
	awaitView(true, a, hung)
	assert.NotEqual(t, old, hung.Self())
}

func TestViewsGoOnAfterALeaveThatOneNodeHasDiscarded(t *testing.T) {
	t.Parallel()
	c, m := simulatedView(t, 3)
	ghost := m[0].Self().Member
	require.NoError(t, c.Node(3).DropGroupChanges(1))
	require.NoError(t, m[0].Close())
	assert.Equal(t, []cpg.Member{ghost}, awaitView(true, m[1], m[2])[0].View.Excluded)

	// The ghost's pid can come back, though node 3 is not told of that join.
	assert.Empty(t, awaitView(true, join(t, c.Node(1), nil), m[1], m[2])[0].View.Excluded)
}

func TestViewsGoOnAfterAJoinThatOneNodeHasDiscarded(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	b, unaware := join(t, c.Node(2), unprobed), join(t, c.Node(3), unprobed)
	awaitView(true, b, unaware)
	require.NoError(t, c.Node(3).DropGroupChanges(1))
	a := join(t, c.Node(1), nil)
	awaitView(true, a, b, unaware)
	assert.Positive(t, a.Stats().Reconnects)
}

func TestReasonExcludedPrints(t *testing.T) {
	m := view.Member{Member: cpg.Member{Node: 2, PID: 410}}
	assert.Equal(t, "2/410 (excluded)", view.Departure{Member: m, Reason: view.ReasonExcluded}.String())
}

func TestAMemberWithTooSmallALimitBacksOffAndGivesUp(t *testing.T) {
	t.Parallel()
	c := shared(t)
	a := join(t, c.Node(1), nil)
	a.state = randomBytes(200_000)
	awaitView(true, a)
	var running sync.WaitGroup
	running.Go(func() { _, _ = a.until(func(view.Event) bool { return false }) })
	defer await.Return(t, running.Wait)
	defer a.Close()

	b := join(t, c.Node(2), &view.Config{MaxMessageBytes: 1000, IPC: ipc.Config{GiveUpAfter: 2 * time.Second}})
	_, err := b.until(func(view.Event) bool { return false })
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorIs(t, b.Err(), ipc.ErrGaveUp)
	assert.LessOrEqual(t, b.Stats().Reconnects, uint64(3))
}

// A lineWriter hands a log to the test, and blocks while the test does not take it.
type lineWriter struct {
	ctx   context.Context
	lines chan string
}

func (w lineWriter) Write(b []byte) (int, error) {
	select {
	case w.lines <- string(b):
	case <-w.ctx.Done():
	}
	return len(b), nil
}

func TestTheLogSaysWhatHoldsAViewUpAndCannotHoldItUp(t *testing.T) {
	t.Parallel()
	c := shared(t)
	log := lineWriter{await.Context(t), make(chan string)}
	says := func(text string) {
		t.Helper()
		for !strings.Contains(await.Recv(t, log.lines), text) {
			require.NoError(t, log.ctx.Err(), "the log does not say %q", text)
		}
	}
	cfg := &view.Config{OverdueAfter: 100 * time.Millisecond, IPC: ipc.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}}
	a := join(t, c.Node(1), cfg)
	says("this program has not called HandOver")
	a.next(view.Overdue)
	awaitView(true, a)

	silent, err := cpg.Join(a.ctx, t.Name(), &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer silent.Close()
	says(fmt.Sprintf(`awaited=[%v] cause="processes do not answer`, silent.Self()))

	// The handler blocks from here on.
	a.next(view.Overdue)
	a.next(view.Overdue)
	require.NoError(t, silent.Close())
	awaitView(true, a)
	says("installed the view that was held up")
}

func TestAllowNoProviderGivesViewsBeforeCorosync31(t *testing.T) {
	t.Parallel()
	for _, version := range []ipctest.Version{ipctest.Corosync24, ipctest.Corosync30} {
		c := testcluster.Start(t, &ipctest.Config{Simulated: true, Version: version, Nodes: 2, Settings: map[string]string{"quorum": ""}})
		cfg := &view.Config{AllowNoProvider: true}
		a, b := join(t, c.Node(1), cfg), join(t, c.Node(2), cfg)
		awaitView(true, a, b)
		require.NoError(t, c.Partition([]ipc.NodeID{1}))
		assert.Equal(t, []ipc.NodeID{1}, awaitView(true, a)[0].View.Nodes)
	}
}
