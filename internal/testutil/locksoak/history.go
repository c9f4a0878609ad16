package locksoak

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc"
)

// An Outcome says how an operation ended.
type Outcome string

// Only operations that are Done change a lock.
const (
	Done      Outcome = "done"
	Refused   Outcome = "refused"
	Cancelled Outcome = "cancelled"
	// Begun is reported before a conversion, which can take effect even if its
	// process does not live to report that.
	Begun Outcome = "begun"
)

// An Op is a request, a conversion or an unlock.
type Op struct {
	Node   ipc.NodeID
	Worker int
	Name   string
	// From is zero for a request, and To is zero for an unlock.
	From, To lock.Mode
	Try      bool
	Outcome  Outcome
	Token    uint64
	// Call and Return are times from [Now].
	Call, Return int64
}

// Now reads a clock that all processes of the machine share, in nanoseconds.
func Now() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return now.Nano()
}

// A History is the operations of all nodes.
type History struct {
	mu  sync.Mutex
	ops []Op
}

// Count returns the number of operations that match.
func (h *History) Count(matches func(Op) bool) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range h.ops {
		if matches(op) {
			n++
		}
	}
	return n
}

// grantsSince counts the grants that match, and that were asked for after a time.
// It looks only at the end of the history, so it can miss some.
func (h *History) grantsSince(since int64, matches func(Op) bool) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range slices.Backward(h.ops) {
		if op.Return < since {
			break
		}
		if op.Call > since && op.Outcome == Done && op.From == 0 && matches(op) {
			n++
		}
	}
	return n
}

// A recorder adds what one process writes to a history. The history's mutex guards it.
type recorder struct {
	history *History
	node    ipc.NodeID
	unread  []byte
	holders map[int]Op // the last operation of each worker that holds a lock
}

func (h *History) record(node ipc.NodeID) *recorder {
	return &recorder{history: h, node: node, holders: map[int]Op{}}
}

func (r *recorder) Write(data []byte) (int, error) {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	r.unread = append(r.unread, data...)
	for {
		line, rest, whole := bytes.Cut(r.unread, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		var op Op
		if err := json.Unmarshal(line, &op); err != nil {
			return 0, err
		}
		op.Node, r.unread = r.node, rest
		r.history.ops = append(r.history.ops, op)
		if op.mode() == 0 {
			delete(r.holders, op.Worker)
		} else {
			r.holders[op.Worker] = op
		}
	}
}

// mode returns the mode that the worker holds after the operation, or zero.
func (op Op) mode() lock.Mode {
	if op.Outcome == Done {
		return op.To
	}
	return op.From
}

// holds reports whether one of the process's workers holds a lock.
func (r *recorder) holds(worker int) bool {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	_, ok := r.holders[worker]
	return ok
}

// died unlocks what the process held. A conversion that it had begun may have
// weakened its lock at any time since.
func (r *recorder) died(now int64) {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	for _, last := range r.holders {
		op := Op{Node: r.node, Worker: last.Worker, Name: last.Name, From: last.mode(), Outcome: Done, Call: now, Return: now}
		if last.Outcome == Begun {
			op.Call = last.Call
		}
		r.history.ops = append(r.history.ops, op)
	}
	clear(r.holders)
}
