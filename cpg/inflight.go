package cpg

import (
	"bytes"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/fifo"
)

// recordCost is what a record counts toward the window beyond its data: about
// the header of its event.
const recordCost = 200

type recordKind uint8

const (
	withdrawn recordKind = iota
	smallMessage
	fragment
	marker
)

// A shape is what a record and its echo have in common, apart from content.
type shape struct {
	kind recordKind
	size int
	tag  uint64 // a fragment's part, or a marker's number
}

// A record is one request whose echo is due.
type record struct {
	shape
	whole   []byte   // the large message that this last fragment completes
	outcome *outcome // nil unless somebody waits for it
}

// A inflight holds what was sent and not yet seen back, in the order sent. The
// daemon keeps that order, so an echo proves that all records before its own
// were dropped. It is a plain value, without I/O or locks.
type inflight struct {
	records  fifo.Queue[record]
	payloads fifo.Queue[byte] // of the small messages
	bytes    int              // counted toward the window
	removed  uint64           // records so far
	last     *record          // that of the newest message, or nil
}

func (l *inflight) add(r record) *record {
	l.records.Push(r)
	l.bytes += r.size + recordCost
	return l.records.Back()
}

func (l *inflight) addMessage(data []byte) *record {
	l.payloads.Push(data...)
	l.last = l.add(record{shape: shape{kind: smallMessage, size: len(data)}})
	return l.last
}

func (l *inflight) addFragment(part cpgwire.Part, size int, whole []byte) *record {
	r := l.add(record{shape: shape{fragment, size, uint64(part)}})
	if part == cpgwire.Last {
		r.whole, l.last = whole, r
	}
	return r
}

func markerShape(number uint64) shape { return shape{marker, cpgwire.MarkerSize, number} }

// withdrawNewest takes back a fragment or marker that the daemon has refused.
func (l *inflight) withdrawNewest() {
	if l.records.Len() > 0 {
		r := l.records.Back()
		l.bytes -= r.size
		r.shape, r.whole = shape{}, nil
	}
}

// find returns how many records stand before the oldest that an echo matches.
// Only a small message's data is looked at.
func (l *inflight) find(echo shape, data []byte) (before int, ok bool) {
	offset := 0
	for run := range l.records.Runs(0, l.records.Len()) {
		for i := range run {
			r := &run[i]
			if r.shape == echo && (r.kind != smallMessage || l.holds(offset, data)) {
				return before, true
			}
			if r.kind == smallMessage {
				offset += r.size
			}
			before++
		}
	}
	return 0, false
}

func (l *inflight) holds(offset int, data []byte) bool {
	for run := range l.payloads.Runs(offset, len(data)) {
		if !bytes.Equal(run, data[:len(run)]) {
			return false
		}
		data = data[len(run):]
	}
	return true
}

// remove removes the oldest record, and returns who waits for it. With keep it
// also returns the message, which is nil if the record is none.
func (l *inflight) remove(keep bool) (message []byte, o *outcome) {
	if l.last == l.records.Front() {
		l.last = nil
	}
	r := l.records.Pop()
	l.bytes -= r.size + recordCost
	l.removed++
	switch {
	case r.kind == smallMessage && keep:
		message = l.payloads.PopAppend(make([]byte, 0, r.size), r.size)
	case r.kind == smallMessage:
		l.payloads.Discard(r.size)
	case keep:
		message = r.whole
	}
	return message, r.outcome
}

// withdrawnFirst reports whether the oldest record awaits no echo.
func (l *inflight) withdrawnFirst() bool {
	return l.records.Len() > 0 && l.records.Front().kind == withdrawn
}
