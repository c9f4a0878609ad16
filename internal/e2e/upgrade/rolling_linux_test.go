//go:build upgrade

package upgrade

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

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
	State   string
	Error   string
	Members []struct{}
}

// A rollout is a real cluster with a daemon on each node. Nodes are given by their index.
type rollout struct {
	t              *testing.T
	cluster        *ipctest.Cluster
	release, today build
	fence          bool
	dir            string
	daemons        [nodes]*testenv.Process
}

func newRollout(t *testing.T, release, today build, fence bool) *rollout {
	dir := testenv.TempDir(t) // It is removed after the cluster, whose end stops the last writer.
	c := testcluster.Start(t, testcluster.Stable(nodes))
	return &rollout{t: t, cluster: c, release: release, today: today, fence: fence, dir: dir}
}

func withAndWithoutFence(t *testing.T, tests map[string]func(*testing.T, *rollout)) {
	release, today := buildRelease(t), buildFrom(t, moduleRoot)
	for name, test := range tests {
		for _, fence := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ",fence=", fence), func(t *testing.T) {
				t.Parallel()
				test(t, newRollout(t, release, today, fence))
			})
		}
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

// startLockd gives the release its default directory, and today's build the same.
func (r *rollout) startLockd(i int, b build) {
	args := []string{"serve", "-listen", r.socket(i)}
	if b == r.today {
		args = append(args, "-state-dir", r.socket(i)+".state")
	}
	r.daemons[i] = start(r.t, r.cluster.Nodes()[i], b.path("lockd"), append(args, r.flags()...)...).LogOnFailure()
}

// awaitView waits until a daemon's last view is quorate and has a number of members.
func (r *rollout) awaitView(i, members int) {
	await.Until(r.t, fmt.Sprintf("node %d has a view of %d", i+1, members), func() (found bool) {
		require.True(r.t, testenv.Alive(r.daemons[i].PID()), "the daemon of node %d has ended", i+1)
		for line := range strings.Lines(r.daemons[i].Stdout.String()) {
			var event struct {
				Kind    string
				Quorate bool
				status
			}
			if json.Unmarshal([]byte(line), &event) != nil {
				continue // It is not complete yet.
			}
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

// crash shows that nobody has been fenced so far, and that the test would have seen it.
func (r *rollout) crash(holder int) {
	require.Empty(r.t, readFile(r.t, r.path("fenced")), "the upgrade has had nodes fenced")
	if r.fence {
		r.daemons[holder].Kill()
		await.Until(r.t, "a node is fenced", func() bool { return readFile(r.t, r.path("fenced")) != "" })
		require.Equal(r.t, fmt.Sprintln(holder+1), readFile(r.t, r.path("fenced")))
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

// service waits for more writes, and returns the last.
func (r *rollout) service() write {
	want := len(r.writes()) + 10
	await.Until(r.t, "the holder writes", func() bool { return len(r.writes()) >= want })
	list := r.writes()
	return list[len(list)-1]
}

func (r *rollout) writeLoop(i int) string {
	return "while :; do " + r.writeCommand(i) + "; sleep 0.01; done"
}

// roll upgrades the standbys first, and the holder on the last node last.
func (r *rollout) roll(start func(i int, b build), whileMixed func(upgraded int)) {
	const holder = nodes - 1
	start(holder, r.release)
	before := r.service()
	for i := range holder {
		start(i, r.release)
	}
	r.awaitAll()
	for i := range holder {
		r.stop(i)
		start(i, r.today)
		r.awaitAll()
		whileMixed(i)
		require.Equal(r.t, before, r.service(), "the upgrade of a standby has disturbed the holder")
	}
	r.stop(holder)
	await.Until(r.t, "the lock passes on", func() bool { return r.service().node != holder })
	after := r.service()
	start(holder, r.today)
	r.awaitAll()
	require.Equal(r.t, after, r.service())
	r.crash(after.node)
	r.t.Logf("%d writes are in order", len(r.writes()))
}

func TestLockdRollout(t *testing.T) {
	withAndWithoutFence(t, map[string]func(*testing.T, *rollout){"planned": func(t *testing.T, r *rollout) {
		r.roll(func(i int, b build) {
			r.startLockd(i, b)
			start(t, nil, b.path("lockd"), "run", "-connect", r.socket(i), "-give-up", "1m", "busy", "sh", "-c", r.writeLoop(i))
		}, func(upgraded int) {
			for i, b := range map[int]build{upgraded: r.today, nodes - 1: r.release} {
				p := start(t, nil, b.path("lockd"), "status", "-connect", r.socket(i), "-json")
				p.RequireExit(0)
				var s status
				require.NoError(t, json.Unmarshal([]byte(p.Stdout.String()), &s))
				require.Equal(t, "incompatible", s.State)
				if b == r.today {
					assert.Regexp(t, `node 3 .*too old`, s.Error)
				}
				start(t, nil, b.path("lockd"), "run", "-connect", r.socket(i), "-try", "free", "true").RequireExit(1)
			}
		})
		// A client of the release goes on working.
		if !r.fence {
			start(t, nil, r.release.path("lockd"), "run", "-connect", r.socket(nodes-1), "free", "true").RequireExit(0)
		}
	}})
}
