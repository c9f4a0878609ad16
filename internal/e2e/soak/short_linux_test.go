package soak_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/e2e/soak"
	"github.com/go-corosync/corosync/internal/testutil/faults"
)

func TestAShortSoakKeepsEveryProperty(t *testing.T) {
	h := runSoak(t, faults.Config{Seed: faults.Seed(t), Faults: 10, MeanGap: 1500 * time.Millisecond})

	// Faults that are planted in a real history must be found. Otherwise the history
	// is so irregular that the checker excuses anything.
	c, i := findConsecutive(t, h)
	recorded := c.Events
	for _, tt := range []struct {
		plant  string
		events []soak.Event
		want   soak.Property
	}{
		{"loss", slices.Concat(recorded[:i], recorded[i+1:]), soak.SenderOrder},
		{"duplicate", slices.Concat(recorded[:i+1], recorded[i:]), soak.Once},
		{"reordering", slices.Concat(recorded[:i], recorded[i+1:i+2], recorded[i:i+1], recorded[i+2:]), soak.SenderOrder},
	} {
		c.Events = tt.events
		assert.Contains(t, broken(h), tt.want, "a planted %s", tt.plant)
	}
}

// findConsecutive finds the middle one of three messages in a row from one sender on
// another node.
func findConsecutive(t *testing.T, h *soak.History) (*soak.Client, int) {
	t.Helper()
	for _, c := range h.Clients {
		for i := 1; i+1 < len(c.Events); i++ {
			e := c.Events[i]
			if e.From != c.Self && !slices.ContainsFunc(c.Events[i-1:i+2], func(other soak.Event) bool {
				return other.Kind != cpg.Message || other.ID.Sender != e.ID.Sender
			}) {
				return c, i
			}
		}
	}
	require.FailNow(t, "no batch was delivered")
	return nil, 0
}
