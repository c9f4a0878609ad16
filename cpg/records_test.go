package cpg

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/cpgwire"
)

// The model is a daemon that keeps the order of requests, and drops some.
func TestEveryMessageInFlightIsAccountedForExactlyOnce(t *testing.T) {
	type echo struct {
		shape
		message []byte
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var q recordQueue
		var inFlight []echo
		// Few contents, so that equal messages meet; some span the queue's blocks.
		content := func() []byte {
			return bytes.Repeat([]byte{byte(random.IntN(2))}, []int{0, 1, 1, 20000}[random.IntN(4)])
		}
		dropped, lost := map[string]int{}, map[string]int{}
		deliver := func() {
			e := inFlight[0]
			inFlight = inFlight[1:]
			before, ok := q.find(e.shape, e.message)
			require.True(t, ok, "seed %d: an echo matches nothing", seed)
			for range before {
				if message, _ := q.remove(true); message != nil {
					lost[string(message)]++
					require.LessOrEqual(t, lost[string(message)], dropped[string(message)], "seed %d: called lost, but not dropped", seed)
				}
			}
			message, _ := q.remove(true)
			require.Equal(t, e.message, message, "seed %d", seed)
		}
		mark := func(number uint64) { q.add(record{shape: markerShape(number)}) }

		for step := range uint64(100) {
			switch drop := random.IntN(4) == 0; random.IntN(8) {
			case 0, 1, 2:
				message := content()
				if r := q.addMessage(message); drop {
					dropped[string(message)]++
				} else {
					inFlight = append(inFlight, echo{r.shape, message})
				}
			case 3: // a large message, whose last fragment is refused unseen
				whole := []byte{'L', byte(step)}
				inFlight = append(inFlight, echo{shape: q.addFragment(cpgwire.First, 1, nil).shape})
				if r := q.addFragment(cpgwire.Last, 1, &buffer{whole}); drop {
					dropped[string(whole)]++
				} else {
					inFlight = append(inFlight, echo{r.shape, whole})
				}
			case 4:
				if mark(step); drop {
					q.withdrawNewest()
				} else {
					inFlight = append(inFlight, echo{shape: markerShape(step)})
				}
			default:
				if len(inFlight) > 0 {
					deliver()
				}
			}
		}
		mark(1000)
		for inFlight = append(inFlight, echo{shape: markerShape(1000)}); len(inFlight) > 0; {
			deliver()
		}
		require.Equal(t, dropped, lost, "seed %d", seed)
		require.Zero(t, q.bytes+q.records.Len()+q.payloads.Len(), "seed %d", seed)
		require.Nil(t, q.last, "seed %d", seed)
	}
}

func TestAnEchoThatMatchesNothingProvesNothing(t *testing.T) {
	var q recordQueue
	r := q.addMessage([]byte("mine"))
	before, ok := q.find(r.shape, []byte("else"))
	require.False(t, ok)
	require.Zero(t, before)
}
