// Package losslog keeps the messages that did not come back, until a Flush has
// reported them.
package losslog

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// maxBytes is the size from which a log only counts further messages.
	maxBytes = 4 << 20
	// entryCost is what an entry counts toward the bound beyond its message.
	entryCost = 200

	// AllEpochs stands for no epoch in particular.
	AllEpochs ipc.Epoch = 0
)

// A Report has the fields of cpg.LossError, and converts to it.
type Report struct {
	Lost, Unconfirmed [][]byte
	Omitted           int
}

// Mark returns the error of a Flush, given err, which describes r. That is nil if r
// is nil, and wraps [ipc.ErrUnconfirmed] if members may have any of the messages.
func (r *Report) Mark(err error) error {
	switch {
	case r == nil:
		return nil
	case len(r.Unconfirmed)+r.Omitted > 0:
		return errs.Unconfirmed(err)
	}
	return err
}

// An entry is a message, or a count of omitted ones.
type entry struct {
	epoch   ipc.Epoch
	message []byte
	dropped bool // It is known that no member has it.
	omitted int

	report uint64 // the number of the first report that had it, or 0
	next   *entry
}

// A Log is a chain of entries. Calls that overlap each see all that was
// unreported when they began, so that one Flush does not return nil because
// another has taken its loss. The methods are safe for concurrent use.
type Log struct {
	limit int

	mu     sync.Mutex
	start  Cursor
	newest *entry
	bytes  int // of the entries behind start
}

// A Cursor is a moment in the life of a log.
type Cursor struct {
	before  *entry // the entry before the first unreported one
	reports uint64 // so far
}

// New returns a log that keeps up to maxBytes, or up to limit if that is less and not 0.
func New(limit int) *Log {
	first := new(entry)
	return &Log{limit: min(cmp.Or(limit, maxBytes), maxBytes), start: Cursor{before: first}, newest: first}
}

// Add copies a message into the log, or counts it if there is no room.
func (l *Log) Add(epoch ipc.Epoch, message []byte, dropped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &entry{epoch: epoch, dropped: dropped}
	switch last := l.newest; {
	case l.bytes < l.limit:
		e.message = bytes.Clone(message)
	case last.omitted > 0 && last.report == 0 && last.epoch == epoch:
		last.omitted++
		return
	default:
		e.omitted = 1
	}
	l.bytes += entryCost + len(e.message)
	l.newest.next, l.newest = e, e
}

// Cursor returns the present moment.
func (l *Log) Cursor() Cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start
}

// Take reports an epoch's losses that were unreported at the cursor or have come
// since. It returns nil if there are none.
func (l *Log) Take(since Cursor, epoch ipc.Epoch) (r *Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start.reports++
	for e := since.before.next; e != nil; e = e.next {
		reportedBefore := e.report != 0 && e.report <= since.reports
		if reportedBefore || epoch != AllEpochs && e.epoch != epoch {
			continue
		}
		e.report = cmp.Or(e.report, l.start.reports)
		if r == nil {
			r = new(Report)
		}
		switch {
		case e.omitted > 0:
			r.Omitted += e.omitted
		case e.dropped:
			r.Lost = append(r.Lost, bytes.Clone(e.message))
		default:
			r.Unconfirmed = append(r.Unconfirmed, bytes.Clone(e.message))
		}
	}
	for e := l.start.before.next; e != nil && e.report != 0; e = e.next {
		l.start.before = e
		l.bytes -= entryCost + len(e.message)
	}
	return r
}
