package cpg

import (
	"bytes"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/fifo"
)

// recordCost is what a record counts toward the window beyond its data. It is
// about the header of its event.
const recordCost = 200

type recordKind uint8

const (
	withdrawn recordKind = iota
	wholeMessage
	fragment
	marker
)

// A shape is what a record and its echo have in common, apart from content.
type shape struct {
	kind recordKind
	size int
	tag  uint64 // a fragment's part, or a marker's number
}

func markerShape(number uint64) shape { return shape{marker, cpgwire.MarkerSize, number} }

// A record is one request whose echo is due.
type record struct {
	shape
	// kept is the message, if it is long. A fragmented one is kept with its last
	// fragment. The echo delivers this buffer, which saves a copy.
	kept    *buffer
	outcome *outcome // It is nil unless somebody waits for it.
}

// inPayloads returns how many bytes the record has in recordQueue.payloads.
func (r *record) inPayloads() int {
	if r.kind == wholeMessage && r.kept == nil {
		return r.size
	}
	return 0
}

// A recordQueue holds what was sent and not yet seen back, in the order sent. The
// daemon keeps that order, so an echo proves that all records before its own were
// dropped. It is a plain value, without I/O or locks.
type recordQueue struct {
	records  fifo.Queue[record]
	payloads fifo.Queue[byte] // the short messages
	bytes    int              // counted toward the window
	removed  uint64           // records so far
	last     *record          // that of the newest message, or nil
}

func (q *recordQueue) add(r record) *record {
	q.records.Push(r)
	q.bytes += r.size + recordCost
	return q.records.Back()
}

func (q *recordQueue) addMessage(data []byte) *record {
	q.last = q.add(record{shape: shape{kind: wholeMessage, size: len(data)}})
	if len(data) >= minBuffer {
		q.last.kept = newBuffer(data)
	} else {
		q.payloads.Push(data...)
	}
	return q.last
}

func (q *recordQueue) addFragment(part cpgwire.Part, size int, whole *buffer) *record {
	r := q.add(record{shape: shape{fragment, size, uint64(part)}})
	if part == cpgwire.Last {
		r.kept, q.last = whole, r
	}
	return r
}

// withdrawNewest takes back a fragment or marker that the daemon has refused.
func (q *recordQueue) withdrawNewest() {
	if q.records.Len() > 0 {
		r := q.records.Back()
		q.bytes -= r.size
		r.shape, r.kept = shape{}, nil
	}
}

// find returns how many records stand before the oldest that an echo matches.
// It looks at the data only for a whole message.
func (q *recordQueue) find(echo shape, data []byte) (before int, ok bool) {
	offset := 0
	for run := range q.records.Runs(0, q.records.Len()) {
		for i := range run {
			r := &run[i]
			if r.shape == echo && (r.kind != wholeMessage || q.holds(r, offset, data)) {
				return before, true
			}
			offset += r.inPayloads()
			before++
		}
	}
	return 0, false
}

func (q *recordQueue) holds(r *record, offset int, data []byte) bool {
	if r.kept != nil {
		// Hashing a message twice would take as long as comparing it once. The request ring does not serve
		// as the kept copy, because a truncated file in /dev/shm would take the unconfirmed messages with it.
		return bytes.Equal(r.kept.data, data)
	}
	for run := range q.payloads.Runs(offset, len(data)) {
		if !bytes.Equal(run, data[:len(run)]) {
			return false
		}
		data = data[len(run):]
	}
	return true
}

// remove removes the oldest record, and returns who waits for it. With keep it
// also returns the message, which is nil if the record stands for none.
func (q *recordQueue) remove(keep bool) (message []byte, o *outcome) {
	if q.last == q.records.Front() {
		q.last = nil
	}
	r := q.records.Pop()
	q.bytes -= r.size + recordCost
	q.removed++
	switch {
	case !keep:
		q.payloads.Discard(r.inPayloads())
	case r.kept != nil:
		message = r.kept.data
	case r.kind == wholeMessage:
		message = q.payloads.PopAppend(make([]byte, 0, r.size), r.size)
	}
	return message, r.outcome
}
