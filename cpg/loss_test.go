package cpg

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALossIsReportedOnceButToEveryCallThatOverlapsIt(t *testing.T) {
	l := newLossLog()
	l.add([]byte("a"), true, 1000)
	first, second := l.cursor(), l.cursor()
	assert.Equal(t, &LossError{Lost: [][]byte{[]byte("a")}}, l.take(first))
	l.add([]byte("b"), false, 1000)
	assert.Equal(t, &LossError{Lost: [][]byte{[]byte("a")}, Unconfirmed: [][]byte{[]byte("b")}}, l.take(second))
	assert.Nil(t, l.take(l.cursor()))
}

func TestLossesThatNobodyAsksForAreCountedPastTheBound(t *testing.T) {
	l := newLossLog()
	for range 2 {
		for range 100 {
			l.add([]byte{}, true, 3*recordCost)
		}
		assert.Equal(t, &LossError{Lost: [][]byte{{}, {}, {}}, Omitted: 97}, l.take(l.cursor()))
	}
}
