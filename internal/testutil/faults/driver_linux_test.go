package faults_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestFaultsTakeEffectAndAreRecoveredFrom(t *testing.T) {
	ctx := await.Context(t)
	c := testcluster.Start(t, &ipctest.Config{Nodes: 4})
	d := faults.NewDriver(c)

	cfg := faults.Config{Seed: 1, Faults: 2, Kinds: []faults.Action{faults.Terminate, faults.ShortStall}, MeanGap: time.Millisecond}
	require.NoError(t, d.Run(ctx, cfg))
	require.NoError(t, d.Recover(ctx))
	var taken []faults.Step
	for _, e := range d.Log() {
		taken = append(taken, e.Step)
	}
	assert.Equal(t, plan(t, five[:4], cfg), taken)

	require.NoError(t, d.Do(ctx, faults.Step{Action: faults.Kill, Node: 1}))
	require.NoError(t, d.Do(ctx, faults.Step{Action: faults.LongStall, Node: 2}))
	require.NoError(t, d.Do(ctx, faults.Step{Action: faults.Partition, Sides: [][]ipc.NodeID{{1, 2, 3}, {4}}}))
	require.NoError(t, c.WaitMembers(ctx, 3))

	require.NoError(t, d.Recover(ctx))
	assert.Regexp(t, `partition \[\[1 2 3\] \[4\]\]\n.* heal\n.* restart node 1\n.* continue node 2\n$`, d.Log().String())
}

func TestAPowerCutOvertakesTheOtherFaultsOfItsNode(t *testing.T) {
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Simulated: true})
	d := faults.NewDriver(c)
	var passedOn, taken []faults.Action
	d.Programs = func(s faults.Step) { passedOn = append(passedOn, s.Action) }
	for _, a := range []faults.Action{
		faults.LongStall, faults.PowerOff, faults.Kill, faults.Restart, faults.PowerOn, faults.Continue, faults.LongFreeze, faults.Thaw,
	} {
		require.NoError(t, d.Do(await.Context(t), faults.Step{Action: a, Node: 1}))
	}
	for _, e := range d.Log() {
		taken = append(taken, e.Action)
	}
	assert.Equal(t, []faults.Action{faults.LongStall, faults.PowerOff, faults.PowerOn, faults.LongFreeze, faults.Thaw}, taken)
	assert.Equal(t, []faults.Action{faults.LongFreeze, faults.Thaw}, passedOn)
}
