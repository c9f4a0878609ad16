package locksoak

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

// admitted is the DLM's matrix: the modes that can be held beside each mode.
var admitted = map[lock.Mode][]lock.Mode{
	lock.Null:            {lock.Null, lock.ConcurrentRead, lock.ConcurrentWrite, lock.Shared, lock.ProtectedWrite, lock.Exclusive},
	lock.ConcurrentRead:  {lock.Null, lock.ConcurrentRead, lock.ConcurrentWrite, lock.Shared, lock.ProtectedWrite},
	lock.ConcurrentWrite: {lock.Null, lock.ConcurrentRead, lock.ConcurrentWrite},
	lock.Shared:          {lock.Null, lock.ConcurrentRead, lock.Shared},
	lock.ProtectedWrite:  {lock.Null, lock.ConcurrentRead},
	lock.Exclusive:       {lock.Null},
}

// A state is the model of one lock.
type state struct {
	holders [lock.Exclusive + 1]int // by mode
	token   uint64                  // the highest so far
}

// step returns the state after an operation, and whether the model allows it.
func (s state) step(op Op) (next state, allowed bool) {
	allowed = true
	if op.From != 0 {
		allowed = s.holders[op.From] > 0
		s.holders[op.From]--
	}
	if op.To != 0 {
		for mode, others := range admitted {
			allowed = allowed && (s.holders[mode] == 0 || slices.Contains(others, op.To))
		}
		s.holders[op.To]++
	}
	if op.To == lock.Exclusive {
		allowed = allowed && op.Token > s.token
		s.token = max(s.token, op.Token)
	}
	return s, allowed
}

// check returns an error unless the operations that were done are linearizable.
//
// Porcupine's memory grows with the square of a history's length. So each lock's
// history is cut wherever no call is under way, since all orders of the operations
// before such a point lead to the same state.
func check(ops []Op) error {
	byName := map[string][]Op{}
	for _, op := range ops {
		if op.Outcome == Done {
			byName[op.Name] = append(byName[op.Name], op)
		}
	}
	for _, ops := range byName {
		slices.SortFunc(ops, func(a, b Op) int { return cmp.Compare(a.Call, b.Call) })
		var before, after state
		var first int
		var busyUntil int64
		for i, op := range ops {
			after, _ = after.step(op)
			busyUntil = max(busyUntil, op.Return)
			if i+1 < len(ops) && ops[i+1].Call <= busyUntil {
				continue
			}
			if err := checkFrom(before, ops[first:i+1]); err != nil {
				return err
			}
			before, first = after, i+1
		}
	}
	return nil
}

func checkFrom(start state, ops []Op) error {
	model := porcupine.Model{
		Init: func() any { return start },
		Step: func(s, op, _ any) (bool, any) {
			next, allowed := s.(state).step(op.(Op))
			return allowed, next
		},
	}
	var operations []porcupine.Operation
	for _, op := range ops {
		operations = append(operations, porcupine.Operation{Input: op, Call: op.Call, Return: op.Return})
	}
	result, info := porcupine.CheckOperationsVerbose(model, operations, await.Timeout)
	if result == porcupine.Ok {
		return nil
	}
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var rest []Op
	for i, op := range ops {
		if !slices.Contains(longest, i) {
			rest = append(rest, op)
		}
	}
	for _, i := range longest {
		start, _ = start.step(ops[i])
	}
	slices.SortFunc(rest, func(a, b Op) int { return cmp.Compare(a.Return, b.Return) })
	return fmt.Errorf("the verdict is %s: after token %d, and with %v holders from null to exclusive, the first of these cannot follow:\n%s",
		result, start.token, start.holders[lock.Null:], list(rest[:min(len(rest), 5)]))
}
