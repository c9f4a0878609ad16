package locks

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/lock/fence"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
)

// asMember makes the test binary a member. Its arguments are then the mode, the soak's
// directory, the node's name, and its id with the number of nodes.
const asMember = "GO_COROSYNC_TEST_AS_MEMBER"

func TestMain(m *testing.M) {
	if os.Getenv(asMember) != "" {
		runMember(os.Args[1], os.Args[2], os.Args[3], os.Args[4])
		return
	}
	_ = flag.Set("test.parallel", "8") // The rounds mostly wait. The command line overrides this.
	m.Run()
}

type member struct {
	*lock.Space
	fenced bool
	// stopTime is what its holders need to stop.
	stopTime time.Duration
}

// runMember takes locks until it gets SIGTERM, and then leaves.
func runMember(mode, dir, name, place string) {
	log.SetFlags(log.Lmicroseconds)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var node, nodes int
	_, err := fmt.Sscan(place, &node, &nodes)
	outcomeOf(err)
	m, config := member{fenced: mode != zero, stopTime: 1900 * time.Millisecond}, lock.Config{}
	if m.fenced {
		config = lock.Config{ExcludeAfter: faults.ExcludeAfter, Dir: locksoak.StateDir(dir, name), Fence: fence.Command(locksoak.FenceCommand(dir, "$LOCKD_NODE"))}
	}
	if mode == guards {
		config.Guard, err = fence.Process()
		outcomeOf(err)
	}
	if mode == fences || mode == guards && rand.IntN(2) == 0 {
		m.stopTime = 8 * time.Second
	}
	if m.Space, err = lock.Join(ctx, "soak", &config); outcomeOf(err) != locksoak.Done {
		return
	}
	go func() {
		for status := range m.Watch(context.Background()) {
			log.Printf("%+v", status)
		}
	}()
	locksoak.Work(func(w *locksoak.Worker) {
		for name, ok := w.Next(ctx); ok; name, ok = w.Next(ctx) {
			m.use(ctx, w, name)
		}
	}, locksoak.Leaders(node, nodes)...)
	leaving, cancel := context.WithTimeout(context.Background(), 3*faults.ExcludeAfter)
	defer cancel()
	_ = m.Leave(leaving) // It fails during an outage, and then the node is fenced.
}

func (m member) ask(ctx context.Context, w *locksoak.Worker, op *locksoak.Op) (*lock.Held, error) {
	if op.To = lock.Exclusive; !w.Campaigns {
		var cancel context.CancelFunc
		ctx, cancel = limitWait(ctx)
		defer cancel()
		op.To, op.Try = otherMode(0), rand.IntN(5) == 0
	}
	switch {
	case op.Try:
		return m.TryLock(ctx, op.Name, op.To)
	case op.To == lock.Exclusive:
		return m.Campaign(ctx, op.Name, make([]byte, 1000)) // The value makes a long packet.
	}
	return m.Lock(ctx, op.Name, op.To)
}

// use asks for a lock, converts it any number of times, and unlocks it.
func (m member) use(ctx context.Context, w *locksoak.Worker, name string) {
	op := locksoak.Op{Name: name, Call: faults.Now()}
	h, err := m.ask(ctx, w, &op)
	op.Outcome, op.Token = outcomeOf(err), h.Token()
	if w.Report(op); err != nil {
		return
	}
	defer h.Unlock()

	// Without a fence, the promise is for the StopTime after the last look that found the
	// context alive. That holds however late this process runs, and if it is frozen.
	mode, alive := op.To, op.Call
	look := func() bool {
		if now := faults.Now(); h.Context().Err() == nil {
			alive = now
		}
		return h.Context().Err() == nil
	}
	work := func() bool {
		for end := time.Now().Add(w.HoldTime()); look() && ctx.Err() == nil && time.Now().Before(end); {
			time.Sleep(min(time.Until(end), 100*time.Millisecond))
		}
		return look()
	}
	unlock := locksoak.Op{Name: name, Outcome: locksoak.Done}
	for work() && !w.Campaigns && rand.IntN(3) == 0 {
		op := locksoak.Op{Name: name, From: mode, To: otherMode(mode), Outcome: locksoak.Begun, Call: alive}
		w.Report(op)
		waiting, cancel := limitWait(ctx)
		err := h.Convert(waiting, op.To)
		if cancel(); errors.Is(err, lock.ErrLost) { // The old mode may have ended at any time since the call.
			unlock.Call = op.Call
			break
		}
		op.Outcome, op.Token = outcomeOf(err), h.Token()
		if w.Report(op); err == nil {
			mode = op.To
		}
	}
	if !look() {
		log.Printf("%s: %v", name, context.Cause(h.Context()))
		lost := locksoak.Op{Name: name, From: mode, Outcome: locksoak.Lost, Call: unlock.Call}
		if !m.fenced {
			lost.Call = cmp.Or(lost.Call, alive)
		}
		w.Report(lost)
		time.Sleep(m.stopTime - time.Duration(faults.Now()-alive))
	}
	if unlock.From = mode; !m.fenced {
		unlock.Call = cmp.Or(unlock.Call, alive+int64(m.stopTime))
	}
	w.Report(unlock)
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
