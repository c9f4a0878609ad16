package main

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// A lockUse is one client's use of a lock.
type lockUse struct {
	name                    string
	token                   uint64 // 0 if shared
	asked, granted, stopped int64
}

type history struct {
	start time.Time

	mu   sync.Mutex
	uses []lockUse
}

func (h *history) now() int64 { return int64(time.Since(h.start)) }

func (h *history) add(t lockUse) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.uses = append(h.uses, t)
}

// grantsSince counts the finished uses that began after a time.
func (h *history) grantsSince(since int64) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.uses {
		if t.granted > since {
			n++
		}
	}
	return n
}

type lockStep struct {
	release bool
	token   uint64
}

type lockState struct {
	shared    int
	exclusive bool
	token     uint64
}

// lockModel is one lock with rising tokens.
var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) {
		s, step := state.(lockState), input.(lockStep)
		switch {
		case step.release && step.token == 0:
			return s.shared > 0, lockState{s.shared - 1, false, s.token}
		case step.release:
			return s.exclusive && s.token == step.token, lockState{0, false, s.token}
		case step.token == 0:
			return !s.exclusive, lockState{s.shared + 1, false, s.token}
		}
		return !s.exclusive && s.shared == 0 && step.token > s.token, lockState{0, true, step.token}
	},
}

func check(uses []lockUse) porcupine.CheckResult {
	byName := map[string][]porcupine.Operation{}
	for _, t := range uses {
		byName[t.name] = append(byName[t.name],
			porcupine.Operation{Input: lockStep{false, t.token}, Call: t.asked, Return: t.granted},
			porcupine.Operation{Input: lockStep{true, t.token}, Call: t.stopped, Return: t.stopped})
	}
	for _, operations := range byName {
		if result := porcupine.CheckOperationsTimeout(lockModel, operations, await.Patience); result != porcupine.Ok {
			return result
		}
	}
	return porcupine.Ok
}

// requireLinearizable checks a history, and that the check would have found a
// fault in it.
func requireLinearizable(t *testing.T, uses []lockUse) {
	require.Equal(t, porcupine.Ok, check(uses))

	i := slices.IndexFunc(uses, func(t lockUse) bool { return t.token != 0 && t.stopped > t.granted+3 })
	require.GreaterOrEqual(t, i, 0)
	held := uses[i]
	double := lockUse{held.name, 0, held.granted + 1, held.granted + 2, held.granted + 3}
	assert.Equal(t, porcupine.Illegal, check(append(slices.Clone(uses), double)), "a double grant")
	held.asked, held.granted, held.stopped = 1<<62, 1<<62+1, 1<<62+2
	assert.Equal(t, porcupine.Illegal, check(append(slices.Clone(uses[:i+1]), held)), "a token that does not rise")
}
