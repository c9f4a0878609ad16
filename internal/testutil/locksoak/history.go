package locksoak

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/faults"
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
	// Lost is reported when a holder is told to stop.
	Lost Outcome = "lost"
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
	// Call and Return are times from [faults.Now].
	Call, Return int64
}

func list(ops []Op) string {
	var b strings.Builder
	for _, op := range ops {
		fmt.Fprintf(&b, "%s to %s, node %d, worker %d: %s from %d to %d is %s, token %d\n",
			faults.TimeOfDay(op.Call), faults.TimeOfDay(op.Return), op.Node, op.Worker, op.Name, op.From, op.To, op.Outcome, op.Token)
	}
	return b.String()
}

// mode returns the mode that the worker holds after the operation, or zero.
func (op Op) mode() lock.Mode {
	if op.Outcome == Done {
		return op.To
	}
	return op.From
}

// A history is the operations of all nodes.
type history struct {
	mu   sync.Mutex
	ops  []Op
	last [6][workers]Op // of each living worker, by node
}

// read adds what a process writes, and passes it on.
func (h *history) read(node ipc.NodeID, output io.Reader, added func(Op)) error {
	for lines := json.NewDecoder(output); ; {
		var op Op
		if err := lines.Decode(&op); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		op.Node = node
		h.mu.Lock()
		h.ops, h.last[node][op.Worker] = append(h.ops, op), op
		h.mu.Unlock()
		added(op)
	}
}

// died unlocks what a node's process held, at some time between two. A conversion that it
// had begun may have weakened its lock at any time since, and a loss says itself since when.
func (h *history) died(node ipc.NodeID, earliest, latest int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, last := range h.last[node] {
		op := Op{Node: node, Worker: last.Worker, Name: last.Name, From: last.mode(), Outcome: Done, Call: max(earliest, last.Call), Return: latest}
		if last.Outcome == Begun || last.Outcome == Lost && last.Call < last.Return {
			op.Call = last.Call
		}
		if op.From != 0 {
			h.ops = append(h.ops, op)
		}
	}
	clear(h.last[node][:])
}

func (h *history) snapshot() []Op {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.ops)
}

// granted reports whether a grant matches that was asked for after a time.
// It looks only at the end of the history, so it can miss one.
func (h *history) granted(since int64, matches func(Op) bool) bool {
	for _, op := range slices.Backward(h.snapshot()) {
		if op.Return < since {
			break
		}
		if op.Call > since && op.Outcome == Done && op.From == 0 && matches(op) {
			return true
		}
	}
	return false
}

// holds reports whether a worker holds a lock that it has not lost.
func (h *history) holds(node ipc.NodeID, worker int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	last := h.last[node][worker]
	return last.mode() != 0 && last.Outcome != Lost
}
