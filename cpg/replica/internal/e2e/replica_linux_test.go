package e2e

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// briefly returns a context that is cancelled as soon as a call begins to wait for it.
func briefly() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	return await.OnWait(ctx, cancel)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	node, ctx := simulated(t, 1).Node(1), await.Context(t)
	good := &replica.Config{IPC: *node.IPC(), Dir: t.TempDir()}
	openError := func(name string, m replica.Machine, cfg *replica.Config) error {
		_, err := replica.Open(ctx, name, m, cfg)
		return err
	}
	m, zero := open(t, node, t.TempDir()), new(replica.Replica)
	_, zeroApply := zero.Apply(ctx, nil)
	for i, err := range []error{
		openError("", new(list), good), openError(strings.Repeat("n", replica.MaxNameBytes+1), new(list), good),
		openError("n", nil, good), openError("n", new(list), nil), openError("n", new(list), &replica.Config{}),
		openError("n", new(list), &replica.Config{Dir: good.Dir, Voters: []ipc.NodeID{0}}),
		m.AddVoter(ctx, 0), m.RemoveVoter(ctx, 0), m.RemoveVoter(ctx, 1), replica.Recover(""), replica.Restore("", strings.NewReader("")),
		replica.Restore(good.Dir, nil), m.Backup(ctx, nil), zero.Backup(ctx, io.Discard), zero.Bootstrap(ctx),
		zeroApply, zero.Barrier(ctx), zero.WaitVoter(ctx), zero.AddVoter(ctx, 1), zero.Close(), zero.Err(),
	} {
		assert.ErrorIs(t, err, ipc.ErrInvalid, "case %d", i)
		assert.ErrorAs(t, err, new(*ipc.OpError), "case %d", i)
	}
	await.Recv(t, zero.Done())
	assert.Zero(t, zero.Status())
	assert.Zero(t, zero.Stats())
}

func TestTheLargestCommandIsAppliedAndALargerOneRefused(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	largest := append(command(1), make([]byte, replica.MaxCommandBytes-8)...)
	_, err := members[1].Apply(await.Context(t), append(largest, 0))
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	assert.ErrorContains(t, err, "split it")
	_, err = members[1].Apply(await.Context(t), largest)
	require.NoError(t, err)
	members[2].has(t, []uint64{1})
}

func TestWithTwoNodeBothSidesAreQuorateAndNeitherCommits(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Simulated: true, Settings: map[string]string{"quorum.two_node": "1"}})
	members := openAll(t, c)
	require.NoError(t, c.Partition([]ipc.NodeID{1}, []ipc.NodeID{2}))
	for _, m := range members {
		w, err := quorum.Watch(await.Context(t), &quorum.Config{IPC: *m.node.IPC()})
		require.NoError(t, err)
		require.NoError(t, errors.Join(w.WaitQuorate(await.Context(t)), w.Close()))
		await.Until(t, "there is no leader", func() bool { s := m.Status(); return s.Leader == 0 && len(s.Missing) == 1 })
		_, err = m.Apply(briefly(), command(0))
		assert.ErrorIs(t, err, ipc.ErrNotSent)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, "are missing")
		assert.ErrorIs(t, m.Barrier(briefly()), context.Canceled)
	}
	require.NoError(t, c.Heal())
	members[0].has(t, members[1].apply(t, 1, 1))
}

func TestApplyWaitsThroughARestartOfEveryDaemonAndThroughDroppedMessages(t *testing.T) {
	c := simulated(t, 3)
	members := openAll(t, c)
	for _, n := range c.Nodes() {
		require.NoError(t, n.Kill())
	}
	result := await.Go(func() ([]byte, error) { return members[1].Apply(await.Context(t), command(1)) })
	await.Until(t, "the error names corosync", func() bool {
		return strings.Contains(members[0].Barrier(briefly()).Error(), "waiting for corosync")
	})
	for _, n := range c.Nodes() {
		require.NoError(t, n.Restart())
		require.NoError(t, n.DropMessages(3))
	}
	_, err := result()
	require.NoError(t, err)
	members[2].has(t, []uint64{1})
}

func TestOtherProgramsInTheGroupDoNoHarm(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	r, err := replica.Open(await.Context(t), "test", new(list), &replica.Config{IPC: *c.Node(1).IPC(), Dir: t.TempDir(), Voters: []ipc.NodeID{1, 1}})
	require.NoError(t, err)
	defer r.Close()
	require.NoError(t, r.Bootstrap(await.Context(t)))
	g, err := cpg.Join(await.Context(t), "replica/test", &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer g.Close()
	for _, message := range []string{"", "text", "RPL", "RPL\x03"} {
		require.NoError(t, g.SendConfirmed(await.Context(t), []byte(message)))
	}
	_, err = r.Apply(await.Context(t), command(1))
	require.NoError(t, err)
	await.Until(t, "errors tell of the later format", func() bool {
		return strings.Contains(r.AddVoter(briefly(), 2).Error(), "later release")
	})
	require.NoError(t, g.SendConfirmed(await.Context(t), []byte("RPL\x01")))
	await.Until(t, "errors name the node that needs an upgrade", func() bool {
		return strings.Contains(r.AddVoter(briefly(), 2).Error(), "nodes [2] run an earlier release")
	})
}

// A hooked is a list whose methods a test can hold up or fail.
type hooked struct {
	list
	apply    func()
	snapshot func() (io.WriterTo, error)
	restore  func(io.Reader) error
}

func (h *hooked) Apply(command []byte) []byte {
	if h.apply != nil {
		h.apply()
	}
	return h.list.Apply(command)
}

func (h *hooked) Snapshot() (io.WriterTo, error) { return h.snapshot() }
func (h *hooked) Restore(r io.Reader) error      { return h.restore(r) }

func TestCloseFailsTheCallsUnderWayAndWaitsForTheMachine(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	h := &hooked{apply: func() { close(entered); <-release }}
	r, err := tryOpen(await.Context(t), t, simulated(t, 1).Node(1), t.TempDir(), h)
	require.NoError(t, err)
	result := await.Go(func() ([]byte, error) { return r.Apply(await.Context(t), command(1)) })
	await.Recv(t, entered)
	assert.ErrorContains(t, r.Barrier(briefly()), "waiting for the Machine")

	closed := await.Go(func() ([]uint64, error) { err := r.Close(); return h.read(), err })
	_, err = result()
	assert.ErrorIs(t, err, ipc.ErrClosed)
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	assert.NoError(t, r.Err(), "it has not ended while the Machine runs")
	close(release)
	ids, err := closed()
	require.NoError(t, err)
	assert.Equal(t, []uint64{1}, ids)
	assert.ErrorIs(t, r.Err(), ipc.ErrClosed)
	assert.ErrorIs(t, r.Barrier(await.Context(t)), ipc.ErrClosed)
}

// endless is a snapshot that goes on until it cannot be written.
type endless chan struct{}

func (e endless) WriteTo(w io.Writer) (int64, error) {
	for close(e); ; time.Sleep(time.Millisecond) {
		if _, err := w.Write([]byte{0}); err != nil {
			return 0, err
		}
	}
}

func TestCommandsGoOnDuringASnapshotAndCloseInterruptsIt(t *testing.T) {
	begun := make(endless)
	h, m := &hooked{snapshot: func() (io.WriterTo, error) { return begun, nil }}, &member{dir: t.TempDir()}
	var err error
	m.Replica, err = tryOpen(testhook.With(await.Context(t), shortLog), t, simulated(t, 1).Node(1), m.dir, h)
	require.NoError(t, err)
	m.apply(t, 1, 60)
	await.Recv(t, begun)
	require.NoError(t, await.Result(t, m.Close))
	assert.Len(t, contents(t, m.dir), 2, "only the log and its note are left")
}

func TestAnErrorOfTheMachineEndsTheReplica(t *testing.T) {
	node, failure := simulated(t, 1).Node(1), errors.New("the Machine has failed")
	h := &hooked{snapshot: func() (io.WriterTo, error) { return nil, failure }, restore: func(io.Reader) error { return failure }}
	_, err := tryOpen(await.Context(t), t, node, stored(t, "format1/replaced"), h)
	require.ErrorIs(t, err, failure)

	r, err := tryOpen(testhook.With(await.Context(t), shortLog), t, node, t.TempDir(), h)
	for err == nil {
		_, err = r.Apply(await.Context(t), command(1))
	}
	assert.ErrorIs(t, err, failure)
	await.Recv(t, r.Done())
	assert.ErrorIs(t, r.Err(), failure)
	assert.Zero(t, r.Status().Leader)
	assert.False(t, r.Status().Voting)
}

func TestABadSnapshotEndsTheReplicaAndLeavesEachCallOneOutcome(t *testing.T) {
	c := simulated(t, 1)
	for text, failure := range map[string]error{"neither a state nor an error": nil, "outcome is unknown": ipc.ErrUnconfirmed} {
		h := &hooked{snapshot: func() (io.WriterTo, error) { return nil, failure }}
		r, err := tryOpen(testhook.With(await.Context(t), shortLog), t, c.Node(1), t.TempDir(), h)
		for err == nil {
			_, err = r.Apply(await.Context(t), command(1))
		}
		await.Recv(t, r.Done())
		_, err = r.Apply(await.Context(t), command(1))
		assert.ErrorContains(t, err, text)
		assert.ErrorIs(t, err, ipc.ErrNotSent)
		assert.NotErrorIs(t, err, ipc.ErrUnconfirmed)
	}
}

func TestCloseDoesNotWaitForTheRestOfTheLog(t *testing.T) {
	m := open(t, simulated(t, 1).Node(1), t.TempDir())
	m.apply(t, 1, 10)
	require.NoError(t, m.Close())
	entered, release := make(chan struct{}, 10), make(chan struct{})
	h := &hooked{apply: func() { entered <- struct{}{}; <-release }}
	r, err := tryOpen(await.Context(t), t, m.node, m.dir, h)
	require.NoError(t, err)
	await.Recv(t, entered)
	go func() { _ = r.Close() }()
	assert.ErrorIs(t, r.Barrier(await.Context(t)), ipc.ErrClosed)
	close(release)
	await.Recv(t, r.Done())
	assert.Equal(t, []uint64{1}, h.read())
}

func TestOpensContextInterruptsRestore(t *testing.T) {
	node := simulated(t, 1).Node(1)
	ctx, cancel := context.WithCancel(await.Context(t))
	defer cancel()
	_, err := tryOpen(ctx, t, node, stored(t, "format1/replaced"), &hooked{restore: func(r io.Reader) error {
		cancel()
		_, err := io.ReadAll(r)
		assert.ErrorIs(t, err, context.Canceled)
		return nil
	}})
	assert.ErrorIs(t, err, context.Canceled)
}

type blockedLog chan struct{}

func (b blockedLog) Write(line []byte) (int, error) { <-b; return len(line), nil }

func TestALogHandlerThatBlocksHoldsUpNothing(t *testing.T) {
	cfg, blocked := &replica.Config{IPC: *simulated(t, 1).Node(1).IPC(), Dir: t.TempDir()}, make(blockedLog)
	defer close(blocked)
	cfg.IPC.Logger = slog.New(slog.NewTextHandler(blocked, nil))
	r, err := replica.Open(await.Context(t), "test", new(list), cfg)
	require.NoError(t, err)
	require.NoError(t, r.WaitVoter(await.Context(t)))
	require.NoError(t, await.Result(t, r.Close))
}

func TestEachOfManyCallersGetsItsOwnResult(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	var results []func() ([]byte, error)
	for id := range uint64(600) {
		results = append(results, await.Go(func() ([]byte, error) { return members[id%3].Apply(await.Context(t), command(id)) }))
	}
	var positions [][]byte
	for _, result := range results {
		position, err := result()
		require.NoError(t, err)
		positions = append(positions, position)
	}
	require.NoError(t, members[0].Barrier(await.Context(t)))
	ids := members[0].list.read()
	require.Len(t, ids, len(results))
	for id, position := range positions {
		require.Equal(t, command(uint64(slices.Index(ids, uint64(id)))), position)
	}
}
