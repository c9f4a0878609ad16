package cpg_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// These tests load the machine or measure the heap, and so run one at a time.

// flood has two libcpg members keep a node's send queue full until the test ends.
func flood(t *testing.T, node *ipctest.Node) {
	ctx, cancel := context.WithCancel(t.Context())
	var flooders sync.WaitGroup
	for range 2 {
		peer := cpeer.Start(t, node, "flood")
		flooders.Go(func() { _ = peer.SendMany(ctx, 1_000_000, 0, 1_000_000) })
		_, err := peer.NextMessage(await.Context(t))
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		cancel()
		await.Return(t, flooders.Wait)
	})
}

func TestLateJoinersOfAFloodedDaemonLoseNothingSilently(t *testing.T) {
	const joiners, count = 8, 50
	cluster := testcluster.Start(t, testcluster.Stable(3))
	var witnesses []member
	for i := range joiners {
		witnesses = append(witnesses, join(t, cluster.Node(2), fmt.Sprint("late", i)))
	}
	flood(t, cluster.Node(1))

	joined := make([]func() (*cpg.Group, error), joiners)
	for i := range joiners {
		joined[i] = await.Go(func() (*cpg.Group, error) {
			g, err := cpg.Join(await.Context(t), fmt.Sprint("late", i), config(cluster.Node(1)))
			for n := uint32(0); n < count && err == nil; n++ {
				err = g.Send(await.Context(t), cpeer.Payload(64<<10, n))
			}
			return g, err
		})
	}
	lost := 0
	for i := range joiners {
		g, err := joined[i]()
		require.NoError(t, err)
		fates := map[uint32]int{}
		for range count {
			e := member{g, t}.until(cpg.Message, cpg.Lost)
			fates[binary.LittleEndian.Uint32(e.Data)]++
			if e.Kind == cpg.Lost {
				lost++
			} else {
				require.True(t, bytes.Equal(e.Data, witnesses[i].until(cpg.Message).Data))
			}
		}
		assert.Len(t, fates, count)

		// The queue is still full, and yet no ghost stays.
		require.NoError(t, g.Close())
		assert.Equal(t, cpg.MembersChanged, witnesses[i].until(cpg.Message, cpg.MembersChanged).Kind, "the witness got a lost message")
		join(t, cluster.Node(1), fmt.Sprint("late", i))
	}
	t.Logf("%d of %d messages were dropped, and reported", lost, joiners*count)
}

// While the ring is broken nothing leaves the queue, so it can be filled to the brim.
func TestClosingWhileTheDaemonsQueueIsFullLeavesNoGhost(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Stable(2))
	node := cluster.Node(1)
	witness, g := join(t, cluster.Node(2), "ghost"), join(t, node, "ghost")
	filler := joinRaw(t, node, "filler", 1)
	g.say("ready")

	require.NoError(t, cluster.Node(2).Stop())
	for filler.Send(await.Briefly(t), 2, multicast(100_000)) == nil {
		continue
	}
	// A connection that is opened now does not get the flow control flag.
	brim := joinRaw(t, node, "brim", 2)
	for _, size := range []int{100_000, 10_000, 1000, 100, 0} {
		for range 30 {
			require.NoError(t, brim.Send(await.Context(t), 2, multicast(size)))
		}
	}
	closed := await.Background(g.Close)
	<-await.Within(t, time.Second).Done() // more than a close takes when there is room
	require.NoError(t, cluster.Node(2).Continue())
	require.NoError(t, closed())
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonProcDown}}, witness.departure())
	join(t, node, "ghost").say("again")
}

// multicast returns the body of a multicast request.
func multicast(size int) []byte {
	return append(cpgwire.NewMulticast().For(size)[wire.RequestHeaderSize:], make([]byte, size)...)
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestASlowReaderHurtsOnlyItself(t *testing.T) {
	node := testcluster.Start(t, nil).Node(1)
	for size, bound := range map[int]int{0: 1 << 20, 8: 1 << 20, 100_000: 64 << 20} {
		name := fmt.Sprint("slow", size)
		daemonBefore, heapBefore := testenv.MemoryBytes(t, node.PID(), "RssAnon"), liveHeap()
		g := join(t, node, name, func(c *cpg.Config) { c.IPC.MaxQueueBytes = bound })
		peer := cpeer.Start(t, node, name)
		require.NoError(t, peer.SendMany(await.Context(t), size, 0, 3*bound/max(size, 64)))
		await.Recv(t, g.Session().Context().Done())
		daemonGrowth := testenv.MemoryBytes(t, node.PID(), "RssAnon") - daemonBefore
		assert.Less(t, daemonGrowth, 64<<20, "size %d", size)
		queued := g.Stats().QueuedBytes
		assert.InDelta(t, bound, queued, 250_000, "size %d", size)

		heapFull := liveHeap()
		e := g.until(cpg.Message)
		for n := uint32(0); e.Kind == cpg.Message; n++ {
			require.True(t, bytes.Equal(cpeer.Payload(size, n), e.Data), "a gap before message %d of size %d", n, size)
			e = g.until(cpg.Message, cpg.Disconnected)
		}
		assert.ErrorIs(t, e.Err, ipc.ErrSlowConsumer)
		heapGrowth := heapFull - max(heapBefore, liveHeap()) // without the records of the peer
		assert.Less(t, heapGrowth, 3*bound/2, "size %d", size)
		t.Logf("messages of %d bytes, bound %d KiB: the daemon grew by %d KiB, the heap by %d KiB", size, bound>>10, daemonGrowth>>10, heapGrowth>>10)
		assert.Equal(t, cpg.Connected, g.next().Kind)
		peer.Kill()
	}
}

func TestMessagesThatNeverEndAreBoundedOverAllSenders(t *testing.T) {
	const bound, maxMessage, piece = 4 << 20, 8 << 20, 100_000
	node := testcluster.Start(t, nil).Node(1)
	g := join(t, node, "endless", func(c *cpg.Config) { c.IPC.MaxQueueBytes, c.MaxMessageBytes = bound, maxMessage })
	var senders []rawMember
	for pid := range uint32(10) {
		senders = append(senders, joinRaw(t, node, "endless", pid+1))
	}
	g.untilSize(11)
	for part, sent := cpgwire.First, 0; g.Session().Context().Err() == nil; part = cpgwire.Continued {
		require.LessOrEqual(t, sent, bound+maxMessage, "the epoch should have ended")
		for _, s := range senders {
			// The end of the epoch is a membership change, which interrupts them.
			if err := s.call(cpgwire.Fragment(part, maxMessage, piece), make([]byte, piece)); !errors.Is(err, ipc.CodeInterrupt) {
				require.NoError(t, err)
			}
			sent += piece
		}
		_ = g.SendConfirmed(await.Context(t), nil) // so that it has seen them, or has ended
	}
	err := g.until(cpg.Disconnected).Err
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorContains(t, err, "unfinished messages")
}

func TestAStormOfJoinsAndLeavesArrivesInOrderWithFlatMemory(t *testing.T) {
	const stormers, residents = 4, 123
	changes := 20_000
	if testcluster.SocketTransport() { // where this harness may start two processes for each connection
		changes = 400
	}
	node := testcluster.Start(t, nil).Node(1)
	var log groupLog
	g := join(t, node, "storm", log.attach)
	for pid := range uint32(residents) {
		// They are not in the daemon's way, since they take no events.
		require.NoError(t, joinRaw(t, node, "storm", pid+1).call(cpgwire.Finalize(), nil))
	}
	members := map[cpg.Member]bool{}
	follow := func() {
		e := g.until(cpg.MembersChanged)
		require.Len(t, append(e.Joined, e.Left...), 1)
		for _, c := range e.Joined {
			require.False(t, members[c.Member], "%v joined twice", c)
			members[c.Member] = true
		}
		for _, c := range e.Left {
			require.True(t, members[c.Member], "%v left before it joined", c)
			delete(members, c.Member)
		}
		require.Len(t, e.Members, len(members))
		require.False(t, slices.ContainsFunc(e.Members, func(m cpg.Member) bool { return !members[m] }))
	}
	for len(members) <= residents {
		follow()
	}

	before := liveHeap()
	var storm sync.WaitGroup
	defer await.Return(t, storm.Wait)
	ctx, opts := await.Context(t), conn.Options{SocketDir: node.IPC().SocketDir, Small: true}
	for stormer := range uint32(stormers) {
		storm.Go(func() {
			for i := range uint32(changes / 2 / stormers) {
				if !assert.NoError(t, visit(ctx, opts, 1<<24+i*stormers+stormer)) {
					return
				}
			}
		})
	}
	for range changes {
		follow()
	}
	await.Return(t, storm.Wait)
	assert.Less(t, liveHeap()-before, 1<<20)

	for pid := range uint32(10) {
		joinRaw(t, node, "storm", 1000+pid)
		follow()
	}
	assert.Len(t, members, 134)
	log.Await(t, "over 128 members")
}

// visit joins the storm's group, and goes once it is in.
func visit(ctx context.Context, opts conn.Options, pid uint32) error {
	c, err := conn.Dial(ctx, "cpg", opts)
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err = c.Call(ctx, cpgwire.Join("storm", pid), nil); err == nil {
		_, err = c.Recv(ctx, "")
	}
	return err
}
