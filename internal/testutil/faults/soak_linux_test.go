package faults_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

func TestARoundTakesItsStepsUntilItFails(t *testing.T) {
	counts, planted := map[string]int{}, errors.New("planted")
	err := faults.Soak{Nodes: []int{4}, Short: []faults.Action{faults.Terminate, faults.ShortStall}, Work: func(r *faults.Round) {
		r.Unsettled = func(time.Time, []ipc.NodeID) error { return nil }
		r.Inject()
		assert.Len(t, r.Log(), 4)

		// A power cut overtakes the other faults of its node.
		for _, a := range []faults.Action{faults.LongStall, faults.PowerOff, faults.Kill, faults.Restart, faults.PowerOn, faults.Continue, faults.Kill} {
			r.Do(faults.Step{Action: a, Node: 1})
		}
		assert.Regexp(t, `^\S+ long stall node 1\n\S+ power off node 1\n\S+ power on node 1\n\S+ kill node 1\n$`, r.Log()[4:].String())
		r.Do(faults.Step{Action: faults.LongStall, Node: 2})
		r.Do(faults.Step{Action: faults.Partition, Sides: [][]ipc.NodeID{{1, 2, 3}, {4}}})
		assert.NoError(t, r.Cluster.WaitMembers(await.Context(t), 3))

		r.Fail(planted)
		assert.False(t, r.Do(faults.Step{Action: faults.Heal}))
	}}.Round(t, 1, 0, counts)
	assert.ErrorIs(t, err, planted)
	assert.Equal(t, map[string]int{"faults": 2, "faults on 4 nodes": 2, "faults (terminate)": 1, "faults (short stall)": 1}, counts)
}
