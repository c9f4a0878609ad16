//go:build upgrade

package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const nodes = 3

// A status has the fields of "lockd status" and of a view's report that the tests read.
type status struct {
	State          string
	Members, Locks []struct{}
}

// A rollout is a real cluster with a daemon on each node. Nodes are given by their index.
type rollout struct {
	t              *testing.T
	cluster        *ipctest.Cluster
	release, today build
	fence          bool
	dir            string
	daemons        [nodes]*process
}

func newRollout(t *testing.T, release, today build, fence bool) *rollout {
	// With this token timeout, a busy machine does not change the ring.
	c := testcluster.Start(t, &ipctest.Config{Nodes: nodes, Settings: map[string]string{"totem.token": "10000"}})
	return &rollout{t: t, cluster: c, release: release, today: today, fence: fence, dir: tempDir(t)}
}

func withAndWithoutFence(t *testing.T, test func(*testing.T, *rollout)) {
	release, today := buildRelease(t), buildFrom(t, moduleRoot)
	for _, fence := range []bool{false, true} {
		t.Run(fmt.Sprint("fence=", fence), func(t *testing.T) { test(t, newRollout(t, release, today, fence)) })
	}
}

func (r *rollout) path(name string) string { return filepath.Join(r.dir, name) }
func (r *rollout) socket(i int) string     { return r.path(fmt.Sprint("socket", i)) }

func (r *rollout) flags() []string {
	if r.fence {
		return []string{"-json", "-fence", "echo $LOCKD_NODE >>" + r.path("fenced")}
	}
	return []string{"-json"}
}

func (r *rollout) startLockd(i int, b build) {
	r.daemons[i] = startDaemon(r.t, r.cluster.Nodes()[i], b.path("lockd"), append([]string{"serve", "-listen", r.socket(i)}, r.flags()...)...)
}

// awaitView waits until a daemon's last view is quorate and has a number of members.
func (r *rollout) awaitView(i, members int) {
	await.Until(r.t, fmt.Sprintf("node %d has a view of %d", i+1, members), func() (found bool) {
		require.True(r.t, r.daemons[i].running(), "the daemon of node %d has ended", i+1)
		for line := range strings.Lines(r.daemons[i].output()) {
			var event struct {
				Kind    string
				Quorate bool
				status
			}
			if json.Unmarshal([]byte(line), &event) != nil {
				continue // It is from stderr, or not complete yet.
			}
			require.NotEqual(r.t, "foreign", event.Kind, line)
			if event.Kind == "view" {
				found = event.Quorate && len(event.Members) == members
			}
		}
		return found
	})
}

func (r *rollout) awaitAll() {
	for i := range nodes {
		r.awaitView(i, nodes)
	}
}

// roll upgrades each node, takes each back, and upgrades the first again, which then finds
// the files of its first upgrade. On the way back, corosync is restarted too.
// The function restart must call replace between the stop and the start of its daemon.
func (r *rollout) roll(restart func(i int, to build, replace func())) {
	for n, to := range []build{r.today, r.today, r.today, r.release, r.release, r.release, r.today} {
		i := n % nodes
		r.t.Logf("restarting node %d, as the release: %t", i+1, to == r.release)
		restart(i, to, func() {
			if to == r.release {
				node := r.cluster.Nodes()[i]
				require.NoError(r.t, node.Terminate(await.Context(r.t)))
				require.NoError(r.t, node.Restart())
				require.NoError(r.t, r.cluster.WaitMembers(await.Context(r.t)))
			}
		})
		require.Empty(r.t, readFile(r.t, r.path("fenced")), "a planned restart has had nodes fenced")
	}
}

// crash shows that fences work in the mixed cluster that roll leaves, and that the test
// sees them.
func (r *rollout) crash() {
	if r.fence {
		r.daemons[2].kill()
		await.Until(r.t, "a node is fenced", func() bool { return readFile(r.t, r.path("fenced")) != "" })
		require.Equal(r.t, "3\n", readFile(r.t, r.path("fenced")))
	}
}

// A write is a line that a holder has appended to the resource that the lock guards.
type write struct {
	token     uint64
	node, pid int
}

// writeCommand returns the shell command that makes a write for a node.
func (r *rollout) writeCommand(i int) string {
	return fmt.Sprintf("echo $LOCKD_TOKEN %d $$ >>%s", i, r.path("resource"))
}

// writes returns all writes so far. Each holder writes more than once, so an overlap shows
// as a token that falls, or as one that two holders have.
func (r *rollout) writes() (list []write) {
	var last write
	for line := range strings.Lines(readFile(r.t, r.path("resource"))) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var w write
		_, err := fmt.Sscan(line, &w.token, &w.node, &w.pid)
		require.NoError(r.t, err, line)
		require.True(r.t, w == last || w.token > last.token, "%+v is followed by %+v", last, w)
		list, last = append(list, w), w
	}
	return list
}

// A load has a client of each build take one lock through one node, again and again.
type load struct {
	// restarts is odd while the node is being restarted. Only then may a client fail.
	restarts atomic.Int64
	done     [2]atomic.Int64
	ending   atomic.Bool
	clients  sync.WaitGroup
}

func (r *rollout) startLoad(i int) *load {
	l := new(load)
	for j, b := range []build{r.release, r.today} {
		script := r.writeCommand(i) + "; sleep 0.01; " + r.writeCommand(i)
		l.clients.Add(1)
		go func() {
			defer l.clients.Done()
			for !l.ending.Load() {
				before := l.restarts.Load()
				ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
				out, err := testenv.Isolate(exec.CommandContext(ctx, b.path("lockd"), "run", "-connect", r.socket(i), "busy", "sh", "-c", script)).CombinedOutput()
				cancel()
				switch {
				case err == nil:
					l.done[j].Add(1)
				case before%2 == 0 && l.restarts.Load() == before:
					r.t.Errorf("a client of node %d, of the release: %t, has failed: %v: %s", i+1, b == r.release, err, out)
					return
				default:
					time.Sleep(20 * time.Millisecond) // This only saves processor time while the daemon is away.
				}
			}
		}()
	}
	return l
}

func (l *load) stop(t *testing.T) {
	l.ending.Store(true)
	await.Return(t, l.clients.Wait)
}

// awaitProgress waits until both clients have had the lock a few more times.
func (l *load) awaitProgress(t *testing.T) {
	for j := range l.done {
		want := l.done[j].Load() + 3
		await.Until(t, "a client gets the lock", func() bool { return l.done[j].Load() >= want || t.Failed() })
	}
	require.False(t, t.Failed())
}

// try reports whether a client gets a lock through a node at once.
func (r *rollout) try(i int, b build, name, mode string) bool {
	p := start(r.t, nil, b.path("lockd"), "run", "-connect", r.socket(i), "-try", "-mode", mode, name, "true")
	if p.wait() == 0 {
		return true
	}
	require.Contains(r.t, p.output(), "it is taken")
	return false
}

func TestLockdRollout(t *testing.T) {
	withAndWithoutFence(t, func(t *testing.T, r *rollout) {
		// Through each node, a client of each build holds a lock until that node is restarted.
		clients := []build{r.release, r.today}
		name := func(i, j int) string { return fmt.Sprintf("held-%d-%d", i, j) }
		var holders [nodes][2]*process
		hold := func(i int) {
			for j, b := range clients {
				holders[i][j] = start(t, nil, b.path("lockd"), "run", "-connect", r.socket(i), "-mode", "protected-write", name(i, j),
					"sh", "-c", "echo holding; exec sleep 600")
				holders[i][j].awaitOutput("holding")
			}
		}
		for i := range nodes {
			r.startLockd(i, r.release)
		}
		r.awaitAll()
		var loads [nodes]*load
		for i := range nodes {
			hold(i)
			loads[i] = r.startLoad(i)
			defer loads[i].stop(t)
		}

		r.roll(func(i int, to build, replace func()) {
			loads[i].restarts.Add(1)
			r.daemons[i].stop()
			for _, h := range holders[i] {
				assert.NotZero(t, h.wait(), "a holder is told that its daemon stops")
			}
			loads[(i+1)%nodes].awaitProgress(t)
			replace()
			r.startLockd(i, to)
			r.awaitAll()
			loads[i].restarts.Add(1)
			hold(i)
			for k := range nodes {
				loads[k].awaitProgress(t)
				for j, b := range clients {
					require.True(t, holders[k][j].running(), "%s is lost", name(k, j))
					require.False(t, r.try(i, b, name(k, j), "shared"), "%s has two holders", name(k, j))
					require.True(t, r.try(i, b, name(k, j), "concurrent-read"), "%s has lost its mode", name(k, j))
				}
			}
			for _, b := range clients {
				p := start(t, nil, b.path("lockd"), "status", "-connect", r.socket(i), "-json")
				require.Zero(t, p.wait())
				var s status
				require.NoError(t, json.Unmarshal([]byte(p.output()), &s))
				require.True(t, s.State == "granting" && len(s.Members) == nodes && len(s.Locks) >= nodes*len(clients), "%+v", s)
			}
		})
		loads[2].stop(t)
		r.crash()
		loads[0].awaitProgress(t)
		loads[1].awaitProgress(t)
		t.Logf("%d writes are in order", len(r.writes()))
	})
}

func TestFailoverRollout(t *testing.T) {
	withAndWithoutFence(t, func(t *testing.T, r *rollout) {
		startFailover := func(i int, b build) {
			args := append(r.flags(), "-name", "web", "-delay", "0", "sh", "-c", "while :; do "+r.writeCommand(i)+"; sleep 0.01; done")
			r.daemons[i] = startDaemon(t, r.cluster.Nodes()[i], b.path("failover"), args...)
		}
		// service waits for more writes, and returns the last.
		service := func() write {
			want := len(r.writes()) + 10
			await.Until(t, "the service writes", func() bool { return len(r.writes()) >= want })
			list := r.writes()
			return list[len(list)-1]
		}
		// In this order of the queue, the service moves in both directions between the builds.
		for n, i := range []int{1, 0, 2} {
			startFailover(i, r.release)
			r.awaitView(i, n+1)
			service()
		}

		builds := [nodes]build{r.release, r.release, r.release}
		moves := map[[2]build]int{}
		r.roll(func(i int, to build, replace func()) {
			before := service()
			r.daemons[i].stop()
			during := service()
			if before.node == i {
				require.NotEqual(t, i, during.node)
				moves[[2]build{builds[i], builds[during.node]}]++
			} else {
				require.Equal(t, before, during, "the stop of a standby has disturbed the service")
			}
			replace()
			startFailover(i, to)
			builds[i] = to
			r.awaitAll()
			require.Equal(t, during, service(), "the start of a standby has disturbed the service")
		})
		assert.Positive(t, moves[[2]build{r.release, r.today}], "moves from the release")
		assert.Positive(t, moves[[2]build{r.today, r.release}], "moves to the release")
		r.crash()
	})
}
