package locksoak

import (
	"context"
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"sync"
	"time"
)

// The first worker of each process holds its locks for long enough to outlast a
// fault. The others have locks of their own, which they hold briefly.
const (
	workers    = 3
	slowWorker = 0
)

var (
	slowNames  = []string{"slow0", "slow1", "slow2"}
	quickNames = []string{"quick0", "quick1", "quick2"}
)

// A Worker is a goroutine of a program on a node. It holds one lock at a time.
type Worker struct {
	id      int
	names   []string
	longest time.Duration
}

// Work calls work for each of a process's workers, and waits for all of them.
func Work(work func(*Worker)) {
	var running sync.WaitGroup
	for id := range workers {
		w := &Worker{id, quickNames, 10 * time.Millisecond}
		if id == slowWorker {
			w.names, w.longest = slowNames, 8*time.Second
		}
		running.Go(func() { work(w) })
	}
	running.Wait()
}

// Next pauses, and chooses the next lock. It returns false once ctx has ended.
func (w *Worker) Next(ctx context.Context) (name string, ok bool) {
	return w.names[rand.IntN(len(w.names))], pause(ctx, rand.N(40*time.Millisecond))
}

// Hold stands for the work that is done under a lock.
func (w *Worker) Hold(ctx context.Context) { pause(ctx, time.Microsecond+rand.N(w.longest)) }

// Report tells the test of an operation that returns now. Report an unlock before
// making it. The Call is also now, unless it is set.
func (w *Worker) Report(op Op) {
	op.Worker, op.Return = w.id, Now()
	if op.Call == 0 {
		op.Call = op.Return
	}
	if err := json.NewEncoder(os.Stdout).Encode(op); err != nil {
		log.Fatal(err)
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
