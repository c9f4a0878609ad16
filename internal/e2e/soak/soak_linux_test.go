package soak_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/e2e/soak"
	"github.com/go-corosync/corosync/internal/testutil/faults"
)

func TestSoak(t *testing.T) {
	faults.Soak{
		Nodes: []int{3, 4, 5}, Kinds: faults.DaemonFaults(), Short: slices.Repeat(faults.DaemonFaults(), 2), Work: work,
		Settings: map[string]string{
			"totem.token_coefficient":     "0", // so that more faults are noticed before they end
			"totem.seqno_unchanged_const": "3", // the token rests sooner, which saves CPU

			"logging.logger_subsys.0.subsys": "TOTEM", // for Client.ApplyDaemonLog
			"logging.logger_subsys.0.debug":  "on",
		},
	}.Run(t)
}

func work(r *faults.Round) {
	h := soak.Run(r)
	violations := soak.Check(h)
	for _, v := range violations[:min(len(violations), 20)] {
		r.Fail(errors.New(v.String()))
	}

	// Faults that are planted in a real history must be found. Otherwise the history
	// is so irregular that the checker excuses anything.
	c, i := findConsecutive(h)
	if c == nil {
		r.Fail(errors.New("no batch was delivered"))
		return
	}
	recorded := c.Events
	defer func() { c.Events = recorded }()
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
		assert.Contains(r.T, broken(h), tt.want, "a planted %s", tt.plant)
	}
}

// findConsecutive finds the middle one of three messages in a row from one sender on
// another node.
func findConsecutive(h *soak.History) (*soak.Client, int) {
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
	return nil, 0
}
