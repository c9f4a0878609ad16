package cpg

import (
	"bytes"
	"cmp"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachPoolHasOneCapacityWhichWastesLessThanAQuarter(t *testing.T) {
	capacities := map[*sync.Pool]uint{}
	for _, around := range []int{minBuffer, 20 << 10, 1 << 20, 7 << 20, math.MaxInt32 - 1} {
		for length := around - 1; length-1 <= around && length > 0; length++ {
			pool, capacity := bufferClass(length)
			require.GreaterOrEqual(t, capacity, uint(length))
			require.Less(t, capacity-uint(length), uint(length)/4+1)
			require.Equal(t, cmp.Or(capacities[pool], capacity), capacity)
			capacities[pool] = capacity
		}
	}
}

func TestMemoryThatTheProgramHasSeenIsNeverUsedForAnotherMessage(t *testing.T) {
	message := bytes.Repeat([]byte{1}, minBuffer)
	given := newBuffer(message).moveTo(nil)
	own := make([]byte, minBuffer)
	filled := newBuffer(message).moveTo(own[:0])
	require.Same(t, &own[0], &filled[0])
	for range 10 {
		newBuffer(make([]byte, minBuffer))
	}
	assert.Equal(t, message, given)
	assert.Equal(t, message, own)
}
