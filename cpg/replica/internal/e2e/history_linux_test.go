package e2e

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
)

// listModel is a list of which only the length is kept: a command's result is the length
// before it, and a read's the length.
var listModel = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(state, input, output any) (bool, any) {
		length := state.(uint64)
		if input == read {
			return output == length, length
		}
		return output == length, length + 1
	},
}

// checkHistory checks the members' reports against their final lists.
func checkHistory(reports []report) error {
	var longest []uint64
	for _, r := range reports {
		if r.Kind != theFinal {
			continue
		}
		if shared := min(len(longest), len(r.List)); !slices.Equal(longest[:shared], r.List[:shared]) {
			return errors.New("two members have different lists")
		}
		if len(r.List) > len(longest) {
			longest = r.List
		}
	}
	positions := map[uint64]uint64{}
	for position, id := range longest {
		if _, twice := positions[id]; twice {
			return fmt.Errorf("command %d was applied twice", id)
		}
		positions[id] = uint64(position)
	}

	var history []porcupine.Operation
	commands := map[uint64]int{} // their places in the history
	for _, r := range reports {
		position, inList := positions[r.ID]
		switch {
		case r.Kind == read:
			history = append(history, porcupine.Operation{Input: read, Output: r.Position, Call: r.Call, Return: r.Return})
		case r.Kind == began && inList: // Without an answer, it may have taken effect at any time.
			commands[r.ID] = len(history)
			history = append(history, porcupine.Operation{Input: applied, Output: position, Call: r.Call, Return: math.MaxInt64})
		case r.Kind == applied && (!inList || position != r.Position):
			return fmt.Errorf("command %d was acknowledged at position %d, and is not there", r.ID, r.Position)
		case r.Kind == applied:
			history[commands[r.ID]].Return = r.Return
		case r.Kind == notSent && inList:
			return fmt.Errorf("command %d was applied although it was not sent", r.ID)
		}
	}
	if !porcupine.CheckOperations(listModel, history) {
		return errors.New("the history is not linearizable")
	}
	return nil
}

func TestTheCheckOfHistoriesFindsEachKindOfFault(t *testing.T) {
	good := []report{
		{Kind: began, ID: 7, Call: 1}, {Kind: applied, ID: 7, Call: 1, Return: 2},
		{Kind: began, ID: 8, Call: 5}, {Kind: read, Position: 2, Call: 6, Return: 7}, {Kind: theFinal, List: []uint64{7, 8}},
	}
	assert.NoError(t, checkHistory(good))
	for _, test := range []struct {
		bad  report
		text string
	}{
		{report{Kind: theFinal, List: []uint64{8}}, "different lists"},
		{report{Kind: theFinal, List: []uint64{7, 8, 7}}, "twice"},
		{report{Kind: applied, ID: 9, Position: 2}, "is not there"},
		{report{Kind: notSent, ID: 8}, "not sent"},
		{report{Kind: read, Position: 0, Call: 3, Return: 4}, "not linearizable"},
		{report{Kind: read, Position: 2, Call: 3, Return: 4}, "not linearizable"},
	} {
		assert.ErrorContains(t, checkHistory(append(slices.Clone(good), test.bad)), test.text)
	}
}
