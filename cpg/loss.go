package cpg

import (
	"bytes"
	"cmp"
	"fmt"
	"sync"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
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
		return errs.Unconfirmed(e)
	}
	return e
}

// A loss is an entry of the log: a message, or a count of omitted ones.
type loss struct {
	epoch   ipc.Epoch
	message []byte
	dropped bool // and not just unconfirmed
	omitted int

	report uint64 // the number of the first that had it, or 0
	next   *loss
}

// A lossLog keeps losses until they are reported. It is a chain so that calls
// which overlap each see all that was unreported when they began: one Flush
// must not return nil because another has taken its loss.
type lossLog struct {
	mu     sync.Mutex
	start  lossCursor
	newest *loss
	bytes  int // behind start
}

// A lossCursor is a moment in the life of a log.
type lossCursor struct {
	before  *loss  // the entry before the first unreported one
	reports uint64 // so far
}

// allEpochs stands for no epoch in particular.
const allEpochs ipc.Epoch = 0

func newLossLog() *lossLog {
	first := new(loss)
	return &lossLog{start: lossCursor{before: first}, newest: first}
}

// add copies a message into the log, or counts it if that holds limit bytes.
func (l *lossLog) add(entry loss, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch last := l.newest; {
	case l.bytes < limit:
		entry.message = bytes.Clone(entry.message)
	case last.omitted > 0 && last.report == 0 && last.epoch == entry.epoch:
		last.omitted++
		return
	default:
		entry = loss{epoch: entry.epoch, omitted: 1}
	}
	l.bytes += len(entry.message) + recordCost
	l.newest.next, l.newest = &entry, &entry
}

func (l *lossLog) cursor() lossCursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start
}

// take reports an epoch's losses that were unreported at the cursor or have come
// since. It returns nil if there are none.
func (l *lossLog) take(since lossCursor, epoch ipc.Epoch) (e *LossError) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start.reports++
	for entry := since.before.next; entry != nil; entry = entry.next {
		if epoch != allEpochs && entry.epoch != epoch || entry.report != 0 && entry.report <= since.reports {
			continue
		}
		if entry.report = cmp.Or(entry.report, l.start.reports); e == nil {
			e = new(LossError)
		}
		switch {
		case entry.omitted > 0:
			e.Omitted += entry.omitted
		case entry.dropped:
			e.Lost = append(e.Lost, bytes.Clone(entry.message))
		default:
			e.Unconfirmed = append(e.Unconfirmed, bytes.Clone(entry.message))
		}
	}
	for entry := l.start.before.next; entry != nil && entry.report != 0; entry = entry.next {
		l.start.before, l.bytes = entry, l.bytes-len(entry.message)-recordCost
	}
	return e
}
