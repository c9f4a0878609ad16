package cpg

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/go-corosync/corosync/internal/conn"
)

// A LossError lists accepted messages that were not delivered back. Flush,
// Leave and the sends of a SendOnly group report each such message once, unless
// SendConfirmed has. The stream reports them regardless.
type LossError struct {
	// Lost holds the messages that no member has, oldest first.
	Lost [][]byte
	// Unconfirmed holds those that were on their way when the connection
	// ended. Members may or may not have them.
	Unconfirmed [][]byte
	// Omitted counts further messages of either kind. The lists stop growing
	// at [ipc.Config.MaxQueueBytes].
	Omitted int
}

// Error returns the counts.
func (e *LossError) Error() string {
	text := fmt.Sprintf("of the earlier messages, %d were dropped by corosync, and %d were unconfirmed when the connection ended",
		len(e.Lost), len(e.Unconfirmed))
	if e.Omitted > 0 {
		text += fmt.Sprintf(", and %d more are not listed", e.Omitted)
	}
	return text
}

// asFailure returns the error of a Flush that found these losses, if any.
func (e *LossError) asFailure() error {
	switch {
	case e == nil:
		return nil
	case len(e.Unconfirmed)+e.Omitted > 0:
		return conn.Unconfirmed(e)
	}
	return conn.NotSent(e)
}

// A loss is an entry of the log: a message, or a count of omitted ones.
type loss struct {
	message []byte
	dropped bool // and not just unconfirmed
	omitted int
	next    *loss
}

// A lossLog keeps losses until they are reported. It is a chain so that calls
// which overlap each see all that was unreported when they began: one Flush
// must not return nil because another has taken its loss.
type lossLog struct {
	mu       sync.Mutex
	reported *loss // the entry before the first unreported one
	newest   *loss
	bytes    int // unreported
}

func newLossLog() *lossLog {
	start := new(loss)
	return &lossLog{reported: start, newest: start}
}

// add copies a message into the log, if that holds less than limit bytes.
func (l *lossLog) add(message []byte, dropped bool, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := &loss{omitted: 1}
	switch {
	case l.bytes < limit:
		entry = &loss{message: bytes.Clone(message), dropped: dropped}
		l.bytes += len(message) + recordCost
	case l.newest.omitted > 0:
		l.newest.omitted++
		return
	}
	l.newest.next, l.newest = entry, entry
}

// cursor returns the place from which take reports.
func (l *lossLog) cursor() *loss {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reported
}

// take returns the losses behind a cursor, or nil, and marks all as reported.
func (l *lossLog) take(since *loss) *LossError {
	l.mu.Lock()
	defer l.mu.Unlock()
	if since.next == nil {
		return nil
	}
	e := new(LossError)
	for entry := since.next; entry != nil; entry = entry.next {
		switch {
		case entry.omitted > 0:
			e.Omitted += entry.omitted
		case entry.dropped:
			e.Lost = append(e.Lost, bytes.Clone(entry.message))
		default:
			e.Unconfirmed = append(e.Unconfirmed, bytes.Clone(entry.message))
		}
	}
	l.reported, l.bytes = l.newest, 0
	return e
}
