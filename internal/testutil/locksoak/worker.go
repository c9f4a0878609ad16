package locksoak

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/testutil/faults"
)

// The slow worker holds its locks for long enough to outlast a fault. The next two have
// locks of their own, which they hold briefly.
const (
	slowWorker = 0
	leader     = 3
	workers    = 5
)

var (
	slowNames  = []string{"slow0", "slow1", "slow2"}
	quickNames = []string{"quick0", "quick1"}
)

// A Worker is a goroutine of a program on a node. It holds one lock at a time.
type Worker struct {
	// Campaigns says that it asks only for Exclusive, and waits without limit.
	Campaigns bool

	id      int
	names   []string
	longest time.Duration
}

// Leaders returns two more workers for one of that many nodes. The first keeps a lock for as long
// as it can, and the second waits for that of the next node. So each fault hits a holder with a waiter.
func Leaders(node, nodes int) []Worker {
	return []Worker{
		{true, leader, []string{fmt.Sprint("leader", node)}, 1 << 60},
		{true, leader + 1, []string{fmt.Sprint("leader", node%nodes+1)}, 200 * time.Millisecond},
	}
}

// Work calls work for each of a process's workers, and waits for all of them.
func Work(work func(*Worker), more ...Worker) {
	var running sync.WaitGroup
	for _, w := range append(more,
		Worker{false, slowWorker, slowNames, 8 * time.Second},
		Worker{false, 1, quickNames, 100 * time.Millisecond},
		Worker{false, 2, quickNames, 10 * time.Millisecond},
	) {
		running.Go(func() { work(&w) })
	}
	running.Wait()
}

// Next pauses, and chooses the next lock. It returns false once ctx has ended.
func (w *Worker) Next(ctx context.Context) (name string, ok bool) {
	return w.names[rand.IntN(len(w.names))], faults.Pause(ctx, rand.N(300*time.Millisecond))
}

// HoldTime draws how long the next piece of work under a lock takes.
func (w *Worker) HoldTime() time.Duration { return time.Microsecond + rand.N(w.longest) }

// Report tells the test of an operation that returns now. Report an unlock before
// making it. The Call is also now, unless it is set and earlier.
func (w *Worker) Report(op Op) {
	op.Worker, op.Return = w.id, faults.Now()
	if op.Call == 0 || op.Call > op.Return {
		op.Call = op.Return
	}
	if err := json.NewEncoder(os.Stdout).Encode(op); err != nil {
		log.Fatal(err)
	}
}
