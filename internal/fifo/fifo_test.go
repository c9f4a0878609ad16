package fifo

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQueueBehavesLikeASlice(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var q Queue[uint64]
		model, next := []uint64{}, uint64(0)
		for range 300 {
			// Around the length of a block, where the edges are.
			n := []int{0, 1, 7, 2047, 2048, 2049, 5000}[random.IntN(7)]
			switch random.IntN(4) {
			case 0, 1:
				for range n {
					model, next = append(model, next), next+1
				}
				q.Push(model[len(model)-n:]...)
			case 2:
				n = min(n, len(model))
				require.Equal(t, model[:n], q.PopAppend([]uint64{}, n), "seed %d", seed)
				model = model[n:]
			case 3:
				skip := random.IntN(len(model) + 1)
				n = min(n, len(model)-skip)
				got := []uint64{}
				for run := range q.Runs(skip, n) {
					got = append(got, run...)
				}
				require.Equal(t, model[skip:skip+n], got, "seed %d", seed)
			}
			require.Equal(t, len(model), q.Len(), "seed %d", seed)
			if len(model) > 0 {
				require.Equal(t, model[len(model)-1], *q.Back(), "seed %d", seed)
				require.Equal(t, model[0], q.Pop(), "seed %d", seed)
				model = model[1:]
			}
		}
	}
}
