package cpg_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// These tests inject no fault, and so share a cluster.
func TestOnAHealthyCluster(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Stable(2))
	for name, test := range map[string]func(t *testing.T, a, b *ipctest.Node){
		"an epoch opens with the own join and the ring": opening,
		"peers see leave after Leave":                   leaving,
		"peers see procdown after Close":                closing,
		"joining again at once just works":              rejoining,
		"bad input fails at once and harms nothing":     badInput,
		"a name is its exact bytes":                     exactNames,
		"concurrent senders keep order and batches":     concurrentSenders,
		"no send waits for Next":                        sendingWithoutReading,
		"a peer's oversized message ends the epoch":     oversizedPeer,
		"a leave in our name ends the epoch":            foreignLeave,
		"the cause of End does not steer the library":   endingWithMarks,
		"churn is named when it starves a large send":   starvedSend,
		"the client answers without joining":            askingClient,
	} {
		t.Run(name, func(t *testing.T) { test(t, cluster.Node(1), cluster.Node(2)) })
	}
}

func opening(t *testing.T, a, _ *ipctest.Node) {
	g := join(t, a, "opening")
	self := cpg.Member{Node: 1, PID: uint32(os.Getpid())}
	assert.Equal(t, self, g.Self())
	g.say("") // before Connected is taken
	assert.Equal(t, cpg.Event{Kind: cpg.Connected, Epoch: 1, Session: g.Session()}, g.next())
	assert.Equal(t, cpg.Event{
		Kind: cpg.MembersChanged, Epoch: 1, Members: []cpg.Member{self}, Joined: []cpg.Change{{Member: self, Reason: cpg.ReasonJoin}},
	}, g.next())
	ring := g.next()
	assert.Equal(t, cpg.RingChanged, ring.Kind)
	assert.Equal(t, []ipc.NodeID{1, 2}, ring.Nodes)
	assert.Contains(t, a.Log(), "("+ring.Ring.String()+")")
	assert.Equal(t, cpg.Event{Kind: cpg.Message, Epoch: 1, From: self, Data: []byte{}}, g.next())

	_, err := g.Next(await.Briefly(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	g.say("still usable")
	assert.Equal(t, "still usable", g.text())
	assert.Equal(t, cpg.Stats{MessagesSent: 2, BytesSent: 12, MessagesReceived: 2, BytesReceived: 12}, withoutTimings(g.Stats()))
}

// withoutTimings clears what a busy machine can cause.
func withoutTimings(s cpg.Stats) cpg.Stats {
	s.PendingBytes = 0 // A marker may be in flight.
	return s
}

func requireClosed(t *testing.T, g member) {
	t.Helper()
	assert.ErrorIs(t, g.until(cpg.Disconnected).Err, ipc.ErrClosed)
	_, err := g.Next(await.Context(t))
	assert.ErrorIs(t, err, ipc.ErrClosed)
	for e, err := range g.Events(await.Context(t)) {
		assert.Fail(t, "Events goes on after the end", "%v %v", e, err)
	}
	err = g.Send(await.Context(t), nil)
	assert.ErrorIs(t, err, ipc.ErrClosed)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	_, err = g.SendBatch(await.Context(t), nil)
	assert.ErrorIs(t, err, ipc.ErrClosed)
	await.Recv(t, g.Done())
	assert.ErrorIs(t, g.Err(), ipc.ErrClosed)
	assert.ErrorIs(t, g.Flush(await.Context(t)), ipc.ErrClosed)
	assert.ErrorIs(t, g.Leave(await.Context(t)), ipc.ErrClosed)
	assert.ErrorIs(t, context.Cause(g.Session().Context()), ipc.ErrClosed)
	assert.NoError(t, g.Close())
}

func leaving(t *testing.T, a, b *ipctest.Node) {
	watcher, g := join(t, b, "leaving"), join(t, a, "leaving")
	const count = 5000
	for i := range count {
		require.NoError(t, g.Send(await.Context(t), fmt.Append(nil, i)))
	}
	require.NoError(t, g.Leave(await.Context(t)))
	for _, reader := range []member{watcher, g} {
		for i := range count {
			require.Equal(t, fmt.Sprint(i), reader.text())
		}
		assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonLeave}}, reader.departure())
	}
	requireClosed(t, g)
}

func closing(t *testing.T, a, b *ipctest.Node) {
	watcher, g := join(t, b, "closing"), join(t, a, "closing")
	g.say("queued")
	var closers sync.WaitGroup
	for range 3 {
		closers.Go(func() { assert.NoError(t, g.Close()) })
	}
	await.Return(t, closers.Wait)
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonProcDown}}, watcher.departure())
	assert.Equal(t, "queued", g.text())
	requireClosed(t, g)
}

func rejoining(t *testing.T, a, _ *ipctest.Node) {
	for i := range 20 {
		g := join(t, a, "rejoining")
		g.say("here")
		if i%2 == 0 {
			require.NoError(t, g.Leave(await.Context(t)))
		} else {
			require.NoError(t, g.Close())
		}
	}
}

func badInput(t *testing.T, a, _ *ipctest.Node) {
	g := join(t, a, "bad", func(c *cpg.Config) { c.MaxMessageBytes = 100 })
	for name, problem := range map[string]string{"": "has 0 bytes", strings.Repeat("x", 129): "has 129 bytes", "bad": "already in group"} {
		_, err := cpg.Join(await.Context(t), name, config(a))
		assert.ErrorContains(t, err, problem)
		assert.ErrorAs(t, err, new(*ipc.OpError))
	}
	_, err := cpg.Join(await.Context(t), "bad", config(a))
	assert.ErrorIs(t, err, ipc.CodeExist, "the first refusal must not have freed the name")
	_, err = cpg.Join(await.Context(t), "negative", &cpg.Config{IPC: *a.IPC(), MaxMessageBytes: -1})
	assert.ErrorContains(t, err, "MaxMessageBytes")
	_, err = join(t, a, "mute", sendOnly).Next(await.Context(t))
	assert.ErrorContains(t, err, "SendOnly")

	n, err := g.SendBatch(await.Context(t), [][]byte{make([]byte, 100), make([]byte, 101), nil})
	assert.Equal(t, 1, n)
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, g.Send(cancelled, nil), ipc.ErrNotSent)
	g.say("fine")
	assert.Len(t, g.text(), 100)
	assert.Equal(t, "fine", g.text())
}

func exactNames(t *testing.T, a, _ *ipctest.Node) {
	names := []string{"exact", "exact\x00", strings.Repeat("\xff", 128)}
	var groups []member
	for _, name := range names {
		groups = append(groups, join(t, a, name))
	}
	for i, g := range groups {
		g.say(names[i])
		assert.Equal(t, names[i], g.text())
	}
}

func concurrentSenders(t *testing.T, a, b *ipctest.Node) {
	const senders, batches, batchSize = 8, 50, 5
	watcher, g := join(t, b, "concurrent"), join(t, a, "concurrent", sendOnly)
	var all sync.WaitGroup
	defer await.Return(t, all.Wait)
	for sender := range byte(senders) {
		all.Go(func() {
			batch := make([][]byte, batchSize)
			for i := range batch {
				batch[i] = make([]byte, 3+int(sender)*500)
			}
			for round := range byte(batches) {
				for i := range batch {
					copy(batch[i], []byte{sender, round, byte(i)}) // the sends must not keep it
				}
				n, err := g.SendBatch(await.Context(t), batch)
				assert.NoError(t, err)
				assert.Equal(t, batchSize, n)
			}
			assert.NoError(t, g.Flush(await.Context(t)))
		})
	}
	var rounds [senders]byte
	for range senders * batches {
		var sender byte
		for i := range byte(batchSize) {
			data := watcher.until(cpg.Message).Data
			if i == 0 {
				sender = data[0]
			}
			require.Equal(t, []byte{sender, rounds[sender], i}, data[:3])
		}
		rounds[sender]++
	}
}

func sendingWithoutReading(t *testing.T, a, _ *ipctest.Node) {
	g := join(t, a, "unread")
	const count = 100 // many times the window
	for i := range count {
		require.NoError(t, g.Send(await.Context(t), bytes.Repeat([]byte{byte(i)}, 100_000)))
		require.LessOrEqual(t, g.Stats().PendingBytes, 4<<20)
	}
	require.NoError(t, g.Flush(await.Context(t)))
	var e cpg.Event
	for i := 0; i < count; {
		require.NoError(t, g.NextInto(await.Context(t), &e))
		if e.Kind == cpg.Message {
			require.Equal(t, 100_000, bytes.Count(e.Data, []byte{byte(i)}))
			i++
		}
	}
}

func oversizedPeer(t *testing.T, a, b *ipctest.Node) {
	g, peer := join(t, a, "oversized", func(c *cpg.Config) { c.MaxMessageBytes = 10 }), join(t, b, "oversized", sendOnly)
	for epoch, size := range []int{11, 2 << 20} {
		assert.Equal(t, ipc.Epoch(epoch+1), g.until(cpg.Connected).Epoch)
		_, err := peer.SendBatch(await.Context(t), [][]byte{[]byte("ten bytes."), make([]byte, size), []byte("behind")})
		require.NoError(t, err)
		require.NoError(t, peer.Flush(await.Context(t)))
		assert.Equal(t, "ten bytes.", g.text())
		end := g.until(cpg.Message, cpg.Disconnected)
		assert.ErrorIs(t, end.Err, ipc.ErrTooLarge)
		assert.ErrorContains(t, end.Err, peer.Self().String())
	}
}

func foreignLeave(t *testing.T, a, _ *ipctest.Node) {
	g := join(t, a, "usurped")
	other := joinRaw(t, a, "usurped", 1)
	g.untilSize(2)
	require.NoError(t, other.call(cpgwire.Leave("usurped", g.Self().PID), nil))
	assert.ErrorContains(t, g.until(cpg.Disconnected).Err, "under this member's pid")
	assert.Equal(t, cpg.Connected, g.next().Kind)
}

func endingWithMarks(t *testing.T, a, _ *ipctest.Node) {
	g := join(t, a, "ended", func(c *cpg.Config) { c.IPC.MaxQueueBytes = 1 })
	g.until(cpg.RingChanged) // which no bound keeps from a successful Join
	own := errors.New("own cause")
	g.Session().End(errors.Join(own, ipc.ErrClosed, ipc.ErrUnconfirmed))
	requireNotSent(t, g.Send(await.Context(t), nil), own)
	err := g.until(cpg.Disconnected).Err
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
	assert.NotErrorIs(t, err, ipc.ErrClosed)
	assert.Equal(t, cpg.Connected, g.next().Kind)
	assert.NoError(t, g.Err())
}

func starvedSend(t *testing.T, a, _ *ipctest.Node) {
	var log groupLog
	g := join(t, a, "storm", log.attach, sendOnly)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	data := make([]byte, 64<<20)
	sent := await.Background(func() (err error) {
		for err == nil {
			err = g.Send(ctx, data)
		}
		return err
	})
	pid := uint32(0)
	await.Until(t, "the restarts are logged", func() bool {
		pid++
		require.NoError(t, visit(await.Context(t), conn.Options{SocketDir: a.IPC().SocketDir}, pid))
		return log.Has("started again each time members come or go")
	})
	cancel()
	err := sent()
	requireNotSent(t, err, context.Canceled)
	assert.Regexp(t, `started again \d+ times`, err.Error())
}

func askingClient(t *testing.T, a, b *ipctest.Node) {
	c, err := cpg.Open(await.Context(t), &ipc.Config{SocketDir: b.IPC().SocketDir, NoReconnect: true})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Groups(await.Within(t, 0))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	node, err := c.LocalNode(await.Context(t))
	require.NoError(t, err)
	assert.Equal(t, ipc.NodeID(2), node)
	members, err := c.Members(await.Context(t), "asked\x00")
	require.NoError(t, err)
	assert.Empty(t, members)

	want := []cpg.Member{join(t, a, "asked\x00").Self(), join(t, b, "asked\x00").Self()}
	members, err = c.Members(await.Context(t), "asked\x00")
	require.NoError(t, err)
	assert.Equal(t, want, members)
	groups, err := c.Groups(await.Context(t))
	require.NoError(t, err)
	assert.Contains(t, groups, cpg.GroupInfo{Name: "asked\x00", Members: want})

	_, err = c.Members(await.Context(t), "")
	assert.ErrorContains(t, err, "has 0 bytes")
	require.NoError(t, c.Close())
	_, err = c.LocalNode(await.Context(t))
	assert.ErrorIs(t, err, ipc.ErrClosed)
}
