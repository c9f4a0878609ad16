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
		var l recordQueue
		var inFlight []echo
		// Few contents, so that equal messages meet; some span the queue's blocks.
		content := func() []byte {
			return bytes.Repeat([]byte{byte(random.IntN(2))}, []int{0, 1, 1, 20000}[random.IntN(4)])
		}
		dropped, lost := map[string]int{}, map[string]int{}
		deliver := func() {
			e := inFlight[0]
			inFlight = inFlight[1:]
			before, ok := l.find(e.shape, e.message)
			require.True(t, ok, "seed %d: an echo matches nothing", seed)
			for range before {
				if message, _ := l.remove(true); message != nil {
					lost[string(message)]++
					require.LessOrEqual(t, lost[string(message)], dropped[string(message)], "seed %d: called lost, but not dropped", seed)
				}
			}
			message, _ := l.remove(true)
			require.Equal(t, e.message, message, "seed %d", seed)
		}
		mark := func(number uint64) { l.add(record{shape: markerShape(number)}) }

		for step := range uint64(100) {
			switch drop := random.IntN(4) == 0; random.IntN(8) {
			case 0, 1, 2:
				message := content()
				if r := l.addMessage(message); drop {
					dropped[string(message)]++
				} else {
					inFlight = append(inFlight, echo{r.shape, message})
				}
			case 3: // a large message, whose last fragment is refused unseen
				whole := []byte{'L', byte(step)}
				inFlight = append(inFlight, echo{shape: l.addFragment(cpgwire.First, 1, nil).shape})
				if r := l.addFragment(cpgwire.Last, 1, &buffer{whole}); drop {
					dropped[string(whole)]++
				} else {
					inFlight = append(inFlight, echo{r.shape, whole})
				}
			case 4:
				if mark(step); drop {
					l.withdrawNewest()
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
		require.Zero(t, l.bytes+l.records.Len()+l.payloads.Len(), "seed %d", seed)
		require.Nil(t, l.last, "seed %d", seed)
	}
}

func TestAnEchoThatMatchesNothingProvesNothing(t *testing.T) {
	var l recordQueue
	r := l.addMessage([]byte("mine"))
	before, ok := l.find(r.shape, []byte("else"))
	require.False(t, ok)
	require.Zero(t, before)
}
