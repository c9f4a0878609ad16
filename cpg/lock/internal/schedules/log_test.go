package schedules

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// linesOf returns the lines that a member has logged, and that begin with text.
func (w *world) linesOf(p *proc, text string) (lines []string) {
	for _, line := range w.log {
		if _, rest, ok := strings.Cut(line, p.String()+": "+text); ok {
			lines = append(lines, rest)
		}
	}
	return lines
}

func TestEachLongWaitIsLoggedOnceWithItsCause(t *testing.T) {
	const text = "locks have to wait"
	w := newWorld(t, 1, 3)
	p := w.startAll(sharing)
	require.Len(t, w.linesOf(p[0], text), 1)
	assert.Contains(t, w.linesOf(p[0], text)[0], "no member remembers an earlier view")

	w.hold(p[1], "x")
	p[1].crash()
	w.hold(p[0], "x")
	require.Len(t, w.linesOf(p[0], text), 2)
	assert.Contains(t, w.linesOf(p[0], text)[1], "the holders on node 2")

	w.log = nil
	newcomer := w.start(2, sharing)
	w.settle()
	w.run(2 * time.Second)
	assert.Empty(t, w.linesOf(newcomer, text), "it has had its lease at once")
}

func TestALossSaysHowSoonTheGuardFires(t *testing.T) {
	const text = "the guard fires unless the lost locks are unlocked in time"
	w := newWorld(t, 1, 3)
	p := w.startAll(guarded)
	h := w.hold(p[0], "x")
	w.partition(nodes(1))
	w.until("the lock is lost", func() bool { return h.toldAt != 0 })
	left := (p[0].guard - h.toldAt).Round(time.Millisecond)
	assert.Positive(t, left)
	assert.Equal(t, []string{" [within=" + left.String() + "]"}, w.linesOf(p[0], text))
}
