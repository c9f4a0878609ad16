//go:build upgrade

package upgrade

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

// writerAgent runs its parameter as a daemon.
const writerAgent = `#!/bin/sh
case $1 in
meta-data) echo '<resource-agent><parameters><parameter name="script"/></parameters></resource-agent>' ;;
start) setsid sh -c "$OCF_RESKEY_script" >/dev/null 2>&1 & echo $! >/run/writer ;;
stop) [ ! -e /run/writer ] || { kill -KILL "$(cat /run/writer)"; rm /run/writer; } ;;
monitor) [ -e /run/writer ] || exit 7 ;;
esac
`

// startFailover runs a command without a fence, and else an agent with a state directory.
func (r *rollout) startFailover(i int, b build) {
	args := append([]string{"OCF_ROOT=" + r.dir, b.path("failover"), "-name", "web"}, r.flags()...)
	if r.fence {
		args = append(args, "-state-dir", r.socket(i)+".state", "-resource", "ocf:test:Writer", "-param", "script="+r.writeLoop(i))
	} else {
		args = append(args, "sh", "-c", r.writeLoop(i))
	}
	r.daemons[i] = start(r.t, r.cluster.Nodes()[i], "env", args...).LogOnFailure()
}

// upgradeStandbys leaves only the holder, which is on the last node, with the release.
func (r *rollout) upgradeStandbys() (holder int) {
	require.NoError(r.t, os.MkdirAll(r.path("resource.d/test"), 0o700))
	syscall.ForkLock.RLock() // A child that had the file open would keep it from being run.
	err := os.WriteFile(r.path("resource.d/test/Writer"), []byte(writerAgent), 0o700)
	syscall.ForkLock.RUnlock()
	require.NoError(r.t, err)
	holder = nodes - 1
	r.startFailover(holder, r.release)
	before := r.service()
	for i := range holder {
		r.startFailover(i, r.release)
	}
	r.awaitAll()
	for i := range holder {
		r.stop(i)
		r.startFailover(i, r.today)
		r.awaitView(i, i+1)
		r.awaitStatus("an older release of failover has it")
		require.Equal(r.t, before, r.service(), "the upgrade of a standby has disturbed the holder")
	}
	return holder
}

// awaitStatus waits until the status on the first node has a text.
func (r *rollout) awaitStatus(text string) {
	await.Until(r.t, "the status says "+text, func() bool {
		status := start(r.t, r.cluster.Nodes()[0], r.today.path("failover"), "status")
		return status.Wait() == 1 && strings.Contains(status.Stdout.String(), text)
	})
}

// awaitOneRestart returns a write of the second process that the service has ever had.
func (r *rollout) awaitOneRestart(holder int) write {
	await.Until(r.t, "the service moves", func() bool { return r.service().node != holder })
	if fenced := readFile(r.t, r.path("fenced")); r.cluster.Nodes()[holder].Context().Err() == nil {
		require.Empty(r.t, fenced)
	} else { // A node that is lost during the standbys' first wait is rightly fenced.
		require.Contains(r.t, []string{"", "3\n"}, fenced)
	}
	after := r.service()
	require.Len(r.t, slices.Compact(r.writes()), 2)
	return after
}

// The new standbys know nothing of the release's lock. If its holder is lost, they wait for a command to end, and for word that an agent has stopped.
func TestFailoverRollout(t *testing.T) {
	withAndWithoutFence(t, map[string]func(*testing.T, *rollout){
		"planned": func(t *testing.T, r *rollout) {
			holder := r.upgradeStandbys()
			r.stop(holder)
			r.startFailover(holder, r.today)
			r.awaitAll()
			r.crash(r.awaitOneRestart(holder).node)
			t.Logf("%d writes are in order", len(r.writes()))
		},
		"the holder is killed": func(_ *testing.T, r *rollout) {
			holder := r.upgradeStandbys()
			if r.daemons[holder].Kill(); r.fence {
				r.awaitStatus("an older release on node3 may not have stopped the service")
				r.startFailover(holder, r.today)
			}
			r.awaitOneRestart(holder)
		},
		"the holder is cut off": func(t *testing.T, r *rollout) {
			holder := r.upgradeStandbys()
			require.NoError(t, r.cluster.Partition([]ipc.NodeID{r.cluster.Nodes()[holder].ID()}))
			if r.fence {
				r.awaitStatus("an older release on node3 may not have stopped the service")
				require.NoError(t, r.cluster.Nodes()[holder].PowerOff())
				start(t, r.cluster.Nodes()[0], r.today.path("failover"), "clear", "-name", "web").RequireExit(0)
			}
			r.awaitOneRestart(holder)
		},
	})
}
