package main

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// A fault hits the active node, and calls moved once the service should go elsewhere.
type fault func(r *rig, active ipc.NodeID, moved func())

func partition(r *rig, active ipc.NodeID, moved func()) {
	require.NoError(r.tb, r.Partition([]ipc.NodeID{active}))
	moved()
}

func terminateCorosync(r *rig, active ipc.NodeID, moved func()) {
	require.NoError(r.tb, r.Node(active).Terminate(await.Context(r.tb)))
	moved()
}

func shutDownCorosync(r *rig, active ipc.NodeID, moved func()) {
	server := r.awaitPID("web."+r.Node(active).Name(), 0)
	r.shell(active, "corosync-cfgtool -H")
	assert.False(r.tb, testenv.Alive(server), "corosync may go only after the command")
	r.awaitLine(r.daemons[active].Stdout, `^\{"kind":"stopped","pid":\d+,"status":143,"error":"corosync is shutting down"\}`)
	require.NoError(r.tb, r.Node(active).Wait(await.Context(r.tb)))
	moved()
}

func freezeDaemon(r *rig, active ipc.NodeID, moved func()) {
	server, err := os.FindProcess(r.awaitPID("web."+r.Node(active).Name(), 0))
	require.NoError(r.tb, err)
	r.freeze(active)
	_ = server.Kill() // The end of the lease may have come first.
	moved()
	r.daemons[active].Signal(syscall.SIGCONT)
}

func freezeAllAndCutOff(r *rig, active ipc.NodeID, moved func()) {
	defer r.freezeAll(active)()
	partition(r, active, moved)
}

func TestACommandWithAnAddressNeedsNoSetUpAndNeverRunsTwice(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string][]fault{
		"network and corosync": {partition, terminateCorosync, shutDownCorosync},
		"frozen processes":     {freezeDaemon, freezeAllAndCutOff},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, setup{})
			c := r.newClient(200*time.Millisecond, time.Second)
			for _, id := range r.ids {
				r.launch(id, "-json", "-name", "web", "-address", webAddress+"/24", "@test", "web-server", "@dir")
			}
			before := r.settle().Services[0]
			for _, hit := range faults {
				active := c.awaitServed(before.Node)
				hit(r, active, func() { c.awaitServed(r.others(active)...) })
				r.rejoin()
				after := r.settle().Services[0]
				assert.NotEqual(t, active, after.Node, "it does not move back")
				assert.Greater(t, after.Token, before.Token)
				before = after
			}
			r.stop()
			assert.Empty(t, r.owners(webAddress))
		})
	}
}
