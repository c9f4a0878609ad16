package locks

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var soakFaults = flag.Int("faults", 0, "how many faults each soak test draws; 0 is the short form")

func TestSoakHistoriesAreLinearizable(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	for _, nodes := range []int{3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			kinds := append(faults.DaemonFaults(), faults.ShortFreeze, faults.LongFreeze, faults.OneWayLoss, faults.LongPacketLoss)
			plan := faults.Config{Seed: faults.Seed(t), Kinds: kinds, Faults: *soakFaults, MeanGap: 4 * time.Second}
			if plan.Faults == 0 {
				plan.Kinds = []faults.Action{faults.ShortFreeze, faults.Kill, faults.LongStall, faults.Partition}
				plan.Faults, plan.MeanGap = len(plan.Kinds), 2*time.Second
			}
			var counts map[string]int
			defer func() { t.Log(counts) }()
			locksoak.Run(t, locksoak.Config{
				Nodes: nodes,
				Programs: func(ctx context.Context, node *ipctest.Node, dir string) []*exec.Cmd {
					return []*exec.Cmd{memberCommand(ctx, self, node, dir)}
				},
				First:  []faults.Action{faults.LongFreeze},
				Faults: plan,
				Enough: func(h *locksoak.History) bool {
					counts = coverage(h)
					return !slices.Contains(slices.Collect(maps.Values(counts)), 0)
				},
			})
		})
	}
}

// coverage counts each kind of operation that a run must have.
func coverage(h *locksoak.History) map[string]int {
	counts := map[string]int{}
	count := func(kind string, outcome locksoak.Outcome, matches func(locksoak.Op) bool) {
		counts[fmt.Sprint(kind, " ", outcome)] = h.Count(func(op locksoak.Op) bool { return op.Outcome == outcome && matches(op) })
	}
	for mode := lock.Null; mode <= lock.Exclusive; mode++ {
		count(fmt.Sprint("request for ", mode), locksoak.Done, func(op locksoak.Op) bool { return op.From == 0 && op.To == mode })
		count(fmt.Sprint("conversion to ", mode), locksoak.Done, func(op locksoak.Op) bool { return op.From != 0 && op.To == mode })
	}
	count("try", locksoak.Done, func(op locksoak.Op) bool { return op.Try })
	count("try", locksoak.Refused, func(op locksoak.Op) bool { return op.Try })
	count("wait", locksoak.Cancelled, func(op locksoak.Op) bool { return op.From == 0 && !op.Try })
	count("conversion", locksoak.Cancelled, func(op locksoak.Op) bool { return op.From != 0 })
	return counts
}
