package faults_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

var five = []ipc.NodeID{1, 2, 3, 4, 5}

func plan(t *testing.T, nodes []ipc.NodeID, cfg faults.Config) []faults.Step {
	t.Helper()
	cfg.Kinds, cfg.MeanGap = faults.DaemonFaults(), time.Second
	steps, err := faults.Plan(nodes, cfg)
	require.NoError(t, err)
	return steps
}

func TestTheSeedDecidesThePlan(t *testing.T) {
	first := plan(t, five, faults.Config{Seed: 1, Faults: 20})
	assert.Equal(t, first, plan(t, five, faults.Config{Seed: 1, Faults: 20}))
	assert.NotEqual(t, first, plan(t, five, faults.Config{Seed: 2, Faults: 20}))

	t.Setenv(faults.SeedEnv, "42")
	assert.EqualValues(t, 42, faults.Seed(t))
}

func TestEachFaultEndsBeforeItsTargetGetsAnother(t *testing.T) {
	ends := map[faults.Action]faults.Action{
		faults.Kill: faults.Restart, faults.Terminate: faults.Restart, faults.Partition: faults.Heal,
		faults.ShortStall: faults.Continue, faults.LongStall: faults.Continue,
	}
	for seed := range uint64(100) {
		nodes := five[:2+seed%4]
		open := map[ipc.NodeID]faults.Action{}
		drawn := map[faults.Action]int{}
		var now time.Duration
		for _, s := range plan(t, nodes, faults.Config{Seed: seed, Faults: 50, Single: 10}) {
			require.GreaterOrEqual(t, s.At, now)
			now = s.At
			if !s.Action.IsFault() {
				require.Equal(t, ends[open[s.Node]], s.Action)
				delete(open, s.Node)
				continue
			}
			require.NotContains(t, open, s.Node)
			require.False(t, s.Single && len(open) > 0, "a single fault overlaps")
			open[s.Node] = s.Action
			drawn[s.Action]++
			if s.Action == faults.Partition {
				require.ElementsMatch(t, nodes, slices.Concat(s.Sides...))
				require.NotContains(t, s.Sides, []ipc.NodeID{})
			}
		}
		require.Empty(t, open)
		for kind := range ends {
			require.Equal(t, 10, drawn[kind], kind)
		}
	}
}

func TestABadPlanIsRefused(t *testing.T) {
	_, err := faults.Plan(five, faults.Config{Kinds: []faults.Action{faults.Heal}})
	assert.ErrorContains(t, err, `"heal" is not a fault`)
	_, err = faults.Plan(five[:1], faults.Config{})
	assert.ErrorContains(t, err, "two nodes or more")
}
