package cpg

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALossIsReportedOnceButToEveryCallThatOverlapsIt(t *testing.T) {
	l := newLossLog()
	l.add(loss{epoch: 1, message: []byte("a"), dropped: true}, 1000)
	first, second := l.cursor(), l.cursor()
	assert.Equal(t, &LossError{Lost: [][]byte{[]byte("a")}}, l.take(first, allEpochs))
	l.add(loss{epoch: 1, message: []byte("b")}, 1000)
	assert.Equal(t, &LossError{Lost: [][]byte{[]byte("a")}, Unconfirmed: [][]byte{[]byte("b")}}, l.take(second, allEpochs))
	assert.Nil(t, l.take(l.cursor(), allEpochs))
}

func TestASessionTakesOnlyItsOwnLossesAndLeavesTheRest(t *testing.T) {
	l := newLossLog()
	l.add(loss{epoch: 1, message: []byte("old")}, 1000)
	assert.Nil(t, l.take(l.cursor(), 2))
	l.add(loss{epoch: 2, message: []byte("new")}, 1000)
	assert.Equal(t, &LossError{Unconfirmed: [][]byte{[]byte("new")}}, l.take(l.cursor(), 2))
	assert.Equal(t, &LossError{Unconfirmed: [][]byte{[]byte("old")}}, l.take(l.cursor(), allEpochs))
	assert.Zero(t, l.bytes)
}

func TestLossesThatNobodyAsksForAreCountedPastTheBound(t *testing.T) {
	l := newLossLog()
	for range 2 {
		for range 100 {
			l.add(loss{epoch: 1, message: []byte{}, dropped: true}, 3*recordCost)
		}
		assert.Equal(t, &LossError{Lost: [][]byte{{}, {}, {}}, Omitted: 97}, l.take(l.cursor(), allEpochs))
	}
}
