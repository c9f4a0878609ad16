package view

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
)

// voteAsTooOld has a frozen process send a vote of protocol version 1 in a member's round.
func (w *simCluster) voteAsTooOld(old, beside *proc, history uint64) {
	r := &beside.machine.round
	v := vote{incarnation: old.machine.self.Incarnation, history: history, roster: r.roster, quorate: true}
	b := v.append(packet{kind: votePacket, round: r.name}.appendHeader(nil))
	old.requests = append(old.requests, append(b[:headerSize+protocolAt], 1))
	w.flush()
}

func TestAReleaseThatIsTooOldIsNamedAndHoldsUpViewsUntilItGoes(t *testing.T) {
	for name, test := range map[string]struct {
		history      uint64
		leftOutFirst bool
	}{
		"it has just started":   {},
		"it has been in a view": {history: 7},
		"it was left out":       {history: 7, leftOutFirst: true},
	} {
		w, a, b, old := newTrio(t)
		w.crash(old)
		old.away = true
		w.flush()
		old.away = false
		w.join(old)
		old.frozen = true
		w.flush()
		if test.leftOutFirst {
			w.letPass(a, probesToExclude+1)
			require.False(t, a.machine.changing())
		}
		exchanged := a.last(Exchange).View
		w.voteAsTooOld(old, a, test.history)
		for range 3 * probesToExclude {
			w.tick(a)
			w.letPass(a, 1)
		}
		for _, p := range []*proc{a, b} {
			p.machine.overdue()
			assert.Equal(t, []cpg.Member{old.Member}, p.last(Overdue).Awaited, name)
			assert.ErrorContains(t, p.last(Overdue).Err, fmt.Sprintf("the release on node 3 (pid %d) is too old", old.PID), name)
			assert.Equal(t, test.history != 0, slices.Contains(p.last(Overdue).Joined, old.machine.self), name)
			assert.Equal(t, exchanged, p.last(Exchange).View, name)
			assert.Zero(t, p.last(Disconnected), "%s: the others would take that for a crash", name)
		}

		var left []Departure
		if test.history != 0 {
			left = []Departure{{old.machine.self, cpg.ReasonProcDown}}
		}
		w.crash(old)
		w.flush()
		assert.False(t, a.machine.changing(), name)
		assert.Equal(t, left, a.last(Exchange).Left, name)
	}
}
