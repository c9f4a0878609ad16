package cmap

import (
	"maps"
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
)

// What the daemon can be asked to report, and what it reports.
const (
	trackDelete = 1
	trackModify = 2
	trackAdd    = 4
	trackPrefix = 8
)

// A change is a key's new value, or its deletion.
type change struct {
	Entry
	deleted bool
}

// decodeChange reports false for any other event. It ignores the event's old
// value, because that is missing for the daemon's counters and wrong for
// statistics.
func decodeChange(r *wire.Reader) (c change, ok bool) {
	const event, keyAt, kindAt, typeAt, lengthAt, valueAt = 9, 32, 296, 304, 320, 336
	if r.ID() != event {
		return change{}, false
	}
	c.Key, c.deleted = decodeKey(r, keyAt), r.I32(kindAt) == trackDelete
	if !c.deleted {
		c.Value = decodeValue(r, Type(r.U8(typeAt)), r.U64(lengthAt), valueAt)
	}
	return c, r.Err() == nil
}

// A mirror holds the watched keys with the values that the stream has reported.
// All changes pass through it, so that each event follows from those before it.
type mirror map[string]Value

// apply returns the event for a change, unless it changes nothing.
func (m mirror) apply(c change) (e Event, ok bool) {
	old, existed := m[c.Key]
	e = Event{Kind: Added, Key: c.Key, Value: c.Value, Old: old}
	if c.deleted {
		delete(m, c.Key)
		e.Kind = Deleted
		return e, existed
	}
	m[c.Key] = c.Value
	if existed {
		e.Kind = Modified
	}
	return e, !existed || old != c.Value
}

func (m mirror) snapshot() []Entry {
	entries := make([]Entry, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		entries = append(entries, Entry{key, m[key]})
	}
	return entries
}
