package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func surplusClientsCannotHoldUpAFence(t *testing.T, c *ipctest.Cluster) {
	const limit, refusal = 128, "the lock daemon has 128 clients, which is its limit"
	device := newDevice(t)
	d, victim := startDaemon(t, c.Node(1), device.flag(), fewDescriptors), startDaemon(t, c.Node(2), device.flag())
	victim.connect().call(exclusive(1, "x"), eventGranted)
	first := d.connect()
	first.queue(exclusive(1, "x"), 1)
	for n := 2; n <= 300; n++ {
		if p := d.connect(); n <= limit {
			p.post(exclusive(1, "x"))
		} else {
			_, err := p.ask(await.Context(t), exclusive(1, "x"), eventGranted, 0)
			require.EqualError(t, err, refusal)
		}
	}
	d.Stderr.Expect(".*refusing locks to new clients: " + refusal)
	refused := d.command("run", "-conflict-exit-code", "0", "x", "true")
	refused.RequireExit(1)
	assert.Contains(t, refused.Stderr.String(), refusal)

	victim.Signal(syscall.SIGKILL)
	d.Stdout.Expect("will try again to fence .*: the command exited with 1")
	d.command("status").Stdout.Expect("state: +fencing")
	// Clients that say nothing are refused too.
	var silent *peer
	for range 300 {
		silent = d.connect()
	}
	assert.Equal(t, refusal, silent.expect(0, eventError).Error)
	device.repair()
	first.expect(1, eventGranted)
}

func aHalfClosedConnectionHoldsNothing(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	holder, waiter := d.connect(), d.connect()
	holder.call(exclusive(1, "x"), eventGranted)
	waiter.queue(exclusive(1, "x"), 1)
	// The socket takes all these requests, whose replies are far more than the daemon keeps.
	_, err := io.WriteString(holder, strings.Repeat("\n", 50_000)+`{"v":1,"op":"lock","name":"x"}`+"\n")
	require.NoError(t, err)
	require.NoError(t, holder.CloseWrite())
	waiter.expect(1, eventGranted)
}

func aLongStatusArrivesWhole(t *testing.T, c *ipctest.Cluster) {
	const held = 4000
	d := startGranting(t, c.Node(1))
	many, p := d.connect(), d.connect()
	many.holdMany(0, held, 1)

	// A grant does not break into a status that is half read.
	p.queue(exclusive(1, "resource/00000000"), 1)
	p.post(request{Op: opStatus})
	await.Until(t, "the status has begun", func() bool { return ready(p.UnixConn, unix.POLLIN) })
	many.call(unlock(0), eventReleased)
	assert.Len(t, p.expect(0, eventStatus).Status.Locks, held)
	p.expect(1, eventGranted)
}

// startServer serves in this process, for a member that never joins.
func startServer(t *testing.T, claims func() []lock.Claim) (*server, *daemon) {
	d := &daemon{Process: new(testenv.Process), tb: t, socket: filepath.Join(testenv.TempDir(t), "s")}
	l, err := listen(d.socket, 0o600)
	require.NoError(t, err)
	srv := newServer(new(lockhost.Member), slog.New(slog.DiscardHandler), maxClients)
	srv.lister.claims = claims
	ctx, stop := context.WithCancel(context.Background())
	var accepting sync.WaitGroup
	accepting.Go(func() { srv.accept(ctx, l) })
	t.Cleanup(func() {
		stop()
		require.NoError(t, l.Close())
		await.Return(t, accepting.Wait)
	})
	return srv, d
}

func manyClaims(n int) (claims []lock.Claim) {
	for i := range n {
		claims = append(claims, lock.Claim{Name: fmt.Sprintf("%0250d", i), Mode: lock.Shared, Held: true})
	}
	return claims
}

func TestClientsOfALongStatusShareOneListingAndGetAPageAtATime(t *testing.T) {
	const askers, locks = 40, 3000
	claims, proceed := manyClaims(locks), make(chan struct{})
	srv, d := startServer(t, func() []lock.Claim { <-proceed; return claims })
	var peers []*peer
	for range askers {
		p := d.connect()
		p.post(request{Op: opStatus})
		peers = append(peers, p)
	}
	await.Until(t, "all have asked", func() bool { return goroutinesIn("(*lister).open") == askers })
	close(proceed)
	await.Until(t, "all wait for their clients", func() bool { return goroutinesIn("(*session).awaitRoom") == askers })
	assert.LessOrEqual(t, srv.lister.begun.Load(), uint64(2), "one is for those that asked while the first was made")
	assert.Less(t, srv.unreadBytes.Load(), int64(askers*3*pageBytes))

	// Clients that do not read hold up nobody, and keep no listing of their own.
	fewer := slices.Delete(slices.Clone(claims), locks-10, locks-5)
	srv.lister.making.Lock()
	srv.lister.claims = func() []lock.Claim { return fewer }
	srv.lister.making.Unlock()
	fresh := d.connect().status().Locks
	assert.Len(t, fresh, len(fewer))
	assert.Equal(t, fresh, peers[0].expect(0, eventStatus).Status.Locks)

	for _, p := range peers {
		require.NoError(t, p.Close())
	}
	await.Until(t, "all is freed", func() bool {
		srv.lister.making.Lock()
		defer srv.lister.making.Unlock()
		return srv.lister.latest.names == nil && srv.unreadBytes.Load() == 0
	})
}

func goroutinesIn(function string) int {
	stacks := make([]byte, 1<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), function+"(")
}

func TestAllClientsTogetherHaveLimits(t *testing.T) {
	srv, d := startServer(t, nil)
	srv.requestBytes.Store(lock.MaxRequestBytes - 1 - lock.RequestOverhead)
	p := d.connect()
	p.post(exclusive(1, "x"))
	assert.Equal(t, "this node has too many requests", p.call(exclusive(2, "y"), eventError).Error)
	p.call(unlock(1), eventReleased)
	p.post(exclusive(2, "y"))
	p.call(unlock(2), eventReleased)

	var total atomic.Int64
	out := newOutbox(&total)
	out.send(reply{Error: strings.Repeat("x", pageBytes)})
	assert.False(t, out.full())
	total.Add(maxTotalUnread)
	assert.True(t, out.full())
	assert.False(t, newOutbox(&total).full(), "a client that reads is still served")
}
