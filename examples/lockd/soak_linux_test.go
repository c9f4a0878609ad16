package main

import (
	"context"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestSoak(t *testing.T) {
	t.Parallel()
	// The clients take no notice of a lost lock, so only the fence keeps them apart.
	w := locksoak.Workload{Fenced: true, First: []faults.Action{faults.ClientFreeze, faults.Kill}}
	w.Programs = func(ctx context.Context, r *faults.Round, node *ipctest.Node) []*exec.Cmd {
		socket := filepath.Join(r.Dir, node.Name())
		return []*exec.Cmd{
			clitest.Command(ctx, r.T, node, "serve", "-listen", socket, "-state-dir", locksoak.StateDir(r.Dir, node.Name()),
				"-fence", locksoak.FenceCommand(r.Dir, "$LOCKD_NODE")),
			clitest.Command(ctx, r.T, node, soakClient, socket),
		}
	}
	faults.Soak{
		Nodes: []int{3, 5}, Settings: locksoak.Settings, MeanGap: 4 * time.Second, Work: w.Run,
		Short: []faults.Action{faults.Terminate, faults.LongStall, faults.Partition, faults.ShortFreeze},
		Kinds: append(faults.DaemonFaults(), faults.ClientFreeze, faults.ShortFreeze, faults.Crash, faults.Leave),
	}.Run(t)
}

const soakClient = "soak-client"

// mainOrSoakClient is main with one more subcommand, for a client that can be frozen.
func mainOrSoakClient() {
	if len(os.Args) == 3 && os.Args[1] == soakClient {
		locksoak.Work(func(w *locksoak.Worker) { takeLocks(context.Background(), w, os.Args[2]) })
		os.Exit(0)
	}
	main()
}

// takeLocks returns when the daemon has hung up.
func takeLocks(ctx context.Context, w *locksoak.Worker, socket string) {
	c, err := dial(ctx, socket, await.Timeout)
	if err != nil {
		return
	}
	defer c.Close()
	until := func(r request, events ...string) (answer reply, err error) {
		for err = c.send(r); err == nil && answer.Event != events[0] && answer.Event != events[len(events)-1]; {
			if answer, err = c.receive(); answer.Event == eventError {
				log.Fatal(answer.Error)
			}
		}
		return answer, err
	}
	for err == nil {
		name, _ := w.Next(ctx)
		r := request{Op: opLock, Name: name, Shared: rand.IntN(3) == 0, Try: rand.IntN(5) == 0, TimeoutMS: rand.Uint32N(3) * 100}
		op := locksoak.Op{Name: name, To: lock.Exclusive, Try: r.Try, Outcome: locksoak.Done, Call: faults.Now()}
		if r.Shared {
			op.To = lock.Shared
		}
		var answer reply
		if answer, err = until(r, eventGranted, eventDenied); answer.Event != eventGranted {
			continue
		}
		if op.Token = answer.Token; r.Shared != (op.Token == 0) {
			log.Panicf("a grant of %v has the token %d", op.To, op.Token)
		}
		w.Report(op)
		time.Sleep(w.HoldTime())
		w.Report(locksoak.Op{Name: name, From: op.To, Outcome: locksoak.Done})
		_, err = until(unlock(0), eventReleased)
	}
}
