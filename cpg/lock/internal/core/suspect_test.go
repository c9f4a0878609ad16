package core

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

func TestOfTwoReportsOnASuspectTheWorseCounts(t *testing.T) {
	mild := suspect{Member: member(2), flags: hungUp, since: 1}
	grave := suspect{Member: member(2), Terms: terms, flags: unknownLocks | fenceDue, since: 2}
	for _, reports := range [][2]suspect{{mild, grave}, {grave, mild}} {
		var m memory
		m.add(&reports[0])
		m.add(&reports[1])
		assert.Equal(t, []*suspect{&grave}, m.suspects)
	}
}

func TestOnlyAFenceEndsAFenceThatIsDue(t *testing.T) {
	theirs := state{process: 2, Terms: terms, suspects: []*suspect{{Member: member(3), Terms: terms, flags: unknownLocks | fenceDue}}}
	c, err := beside(theirs.encode())
	require.NoError(t, err)
	after := func(op uint64) []ipc.NodeID {
		require.NoError(t, c.Observe(&view.Event{Kind: view.Message, From: member(2), Data: bytesOf(message{op: op, id: 3})}, 0))
		return c.Fencing()
	}
	assert.Equal(t, []ipc.NodeID{3}, after(expiredOp))
	assert.Empty(t, after(fencedOp))
}
