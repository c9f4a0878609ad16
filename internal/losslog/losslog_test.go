package losslog

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALossIsReportedOnceButToEveryCallThatOverlapsIt(t *testing.T) {
	l := New(1000)
	l.Add(1, []byte("a"), true)
	first, second := l.Cursor(), l.Cursor()
	assert.Equal(t, &Report{Lost: [][]byte{[]byte("a")}}, l.Take(first, AllEpochs))
	l.Add(1, []byte("b"), false)
	assert.Equal(t, &Report{Lost: [][]byte{[]byte("a")}, Unconfirmed: [][]byte{[]byte("b")}}, l.Take(second, AllEpochs))
	assert.Nil(t, l.Take(l.Cursor(), AllEpochs))
}

func TestASessionTakesOnlyItsOwnLossesAndLeavesTheRest(t *testing.T) {
	l := New(1000)
	l.Add(1, []byte("old"), false)
	assert.Nil(t, l.Take(l.Cursor(), 2))
	l.Add(2, []byte("new"), false)
	assert.Equal(t, &Report{Unconfirmed: [][]byte{[]byte("new")}}, l.Take(l.Cursor(), 2))
	assert.Equal(t, &Report{Unconfirmed: [][]byte{[]byte("old")}}, l.Take(l.Cursor(), AllEpochs))
	assert.Zero(t, l.bytes)
}

func TestLossesThatNobodyAsksForAreCountedPastTheBound(t *testing.T) {
	l := New(3 * entryCost)
	for range 2 {
		for range 100 {
			l.Add(1, []byte{}, true)
		}
		assert.Equal(t, &Report{Lost: [][]byte{{}, {}, {}}, Omitted: 97}, l.Take(l.Cursor(), AllEpochs))
	}
}

func TestWhateverTheLimitALogKeepsMaxBytesAndOneMessage(t *testing.T) {
	l := New(1 << 30)
	for range 10 {
		l.Add(1, make([]byte, maxBytes/5), true)
	}
	report := l.Take(l.Cursor(), AllEpochs)
	assert.Len(t, report.Lost, 5)
	assert.Equal(t, 5, report.Omitted)

	l.Add(1, make([]byte, 2*maxBytes), true)
	assert.Len(t, l.Take(l.Cursor(), AllEpochs).Lost, 1)
}
