package locks

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// asMember makes the test binary a member. Its arguments are then the soak's
// directory and the node's name.
const asMember = "GO_COROSYNC_TEST_AS_MEMBER"

func TestMain(m *testing.M) {
	if os.Getenv(asMember) != "" {
		runMember(os.Args[1], os.Args[2])
		return
	}
	m.Run()
}

func memberCommand(ctx context.Context, self string, node *ipctest.Node, dir string) *exec.Cmd {
	return testenv.Isolate(node.Command(ctx, self, dir, node.Name()), asMember+"=1", "GORACE=atexit_sleep_ms=0")
}

// runMember takes locks until it gets SIGTERM, and then leaves.
func runMember(dir, node string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	events := make(chan lock.Event, 100)
	go logEvents(events)
	s, err := lock.Join(ctx, "soak", &lock.Config{
		Events:       events,
		ExcludeAfter: faults.ExcludeAfter,
		Dir:          locksoak.StateDir(dir, node),
		Fence: func(ctx context.Context, node ipc.NodeID) error {
			return testenv.Isolate(exec.CommandContext(ctx, "sh", "-c", locksoak.FenceCommand(dir, fmt.Sprint(node)))).Run()
		},
	})
	if err != nil {
		outcomeOf(err)
		return
	}
	locksoak.Work(func(w *locksoak.Worker) {
		for name, ok := w.Next(ctx); ok; name, ok = w.Next(ctx) {
			use(ctx, s, w, name)
		}
	})
	leaving, cancel := context.WithTimeout(context.Background(), 3*faults.ExcludeAfter)
	defer cancel()
	_ = s.Leave(leaving) // It fails during an outage, and then the node is fenced.
}

// logEvents writes what the test shows if it fails.
func logEvents(events <-chan lock.Event) {
	log.SetFlags(log.Lmicroseconds)
	for e := range events {
		log.Printf("%v: node %d, fencing %v, awaited %v, error %v, view %+v", e.Kind, e.Node, e.Fencing, e.Awaited, e.Err, e.View)
	}
}

// use asks for a lock, converts it any number of times, and unlocks it.
func use(ctx context.Context, s *lock.Space, w *locksoak.Worker, name string) {
	op := locksoak.Op{Name: name, To: otherMode(0), Try: rand.IntN(5) == 0, Call: locksoak.Now()}
	ask := s.Lock
	if op.Try {
		ask = s.TryLock
	}
	waiting, cancel := limitWait(ctx)
	h, err := ask(waiting, name, op.To)
	cancel()
	op.Outcome, op.Token = outcomeOf(err), h.Token()
	w.Report(op)
	if err != nil {
		return
	}
	defer h.Unlock()

	mode := op.To
	for w.Hold(ctx); rand.IntN(3) == 0; w.Hold(ctx) {
		op := locksoak.Op{Name: name, From: mode, To: otherMode(mode), Outcome: locksoak.Begun, Call: locksoak.Now()}
		w.Report(op)
		waiting, cancel := limitWait(ctx)
		err := h.Convert(waiting, op.To)
		cancel()
		if errors.Is(err, lock.ErrLost) { // The old mode may have ended at any time since the call.
			w.Report(locksoak.Op{Name: name, From: mode, Outcome: locksoak.Done, Call: op.Call})
			return
		}
		op.Outcome, op.Token = outcomeOf(err), h.Token()
		w.Report(op)
		if err == nil {
			mode = op.To
		}
	}
	w.Report(locksoak.Op{Name: name, From: mode, Outcome: locksoak.Done})
}

func otherMode(not lock.Mode) lock.Mode {
	for {
		if mode := lock.Null + rand.N(lock.Exclusive); mode != not {
			return mode
		}
	}
}

// limitWait lets half of the waits last through faults. The others are cancelled,
// many of them while the grant is on its way.
func limitWait(ctx context.Context) (context.Context, context.CancelFunc) {
	if rand.IntN(2) == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, rand.N(100*time.Microsecond<<rand.IntN(12)))
}

// outcomeOf ends the process at an error that no fault explains.
func outcomeOf(err error) locksoak.Outcome {
	switch {
	case err == nil:
		return locksoak.Done
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return locksoak.Cancelled
	case !errors.Is(err, lock.ErrTaken) && !errors.Is(err, lock.ErrUnavailable) && !errors.Is(err, lock.ErrDeadlock):
		log.Fatal(err)
	}
	return locksoak.Refused
}
