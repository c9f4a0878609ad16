package locks

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// The modes of a member.
const (
	zero   = "zero"   // It has the zero Config, and its holders need nearly all of their StopTime.
	guards = "guards" // It has a guard, a fence and a directory. In half of the processes, holders are too slow to stop.
	fences = "fences" // It has no guard, and all holders are too slow. So only the fence keeps them apart.
)

func TestSoak(t *testing.T) {
	for _, mode := range []string{zero, guards, fences} {
		w := locksoak.Workload{Fenced: mode != zero, Guarded: mode == guards, Leaders: true, Missing: missing}
		w.Programs = func(ctx context.Context, r *faults.Round, node *ipctest.Node) []*exec.Cmd {
			cmd := node.Command(ctx, testenv.Self(t), mode, r.Dir, node.Name(), fmt.Sprint(node.ID(), len(r.Nodes)))
			return []*exec.Cmd{testenv.Isolate(cmd, asMember+"=1", "GORACE=atexit_sleep_ms=0")}
		}
		if mode == fences {
			w.First = []faults.Action{faults.LongFreeze}
		}
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			faults.Soak{
				Nodes: []int{3, 2, 3, 2, 5}, Settings: locksoak.Settings, MeanGap: 6 * time.Second, Singly: mode != fences, Work: w.Run,
				Short: []faults.Action{faults.Kill, faults.Partition, faults.OneWayLoss, faults.NodeFreeze},
				Kinds: append(faults.DaemonFaults(), faults.OneWayLoss, faults.LongPacketLoss, faults.PowerOff,
					faults.Crash, faults.Leave, faults.ShortFreeze, faults.LongFreeze, faults.NodeFreeze),
			}.Run(t)
		})
	}
}

// missing names a kind of operation that a round must have, and has not had.
func missing(ops []locksoak.Op) (err error) {
	want := func(kind string, outcome locksoak.Outcome, matches func(locksoak.Op) bool) {
		if !slices.ContainsFunc(ops, func(op locksoak.Op) bool { return op.Outcome == outcome && matches(op) }) {
			err = fmt.Errorf("no %s is %s", kind, outcome)
		}
	}
	for mode := lock.Null; mode <= lock.Exclusive; mode++ {
		want(fmt.Sprint("request for ", mode), locksoak.Done, func(op locksoak.Op) bool { return op.From == 0 && op.To == mode })
		want(fmt.Sprint("conversion to ", mode), locksoak.Done, func(op locksoak.Op) bool { return op.From != 0 && op.To == mode })
	}
	want("try", locksoak.Done, func(op locksoak.Op) bool { return op.Try })
	want("try", locksoak.Refused, func(op locksoak.Op) bool { return op.Try })
	want("wait", locksoak.Cancelled, func(op locksoak.Op) bool { return op.From == 0 && !op.Try })
	want("conversion", locksoak.Cancelled, func(op locksoak.Op) bool { return op.From != 0 })
	return err
}
