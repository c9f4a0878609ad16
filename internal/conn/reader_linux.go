package conn

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how long events can lie unread while the notifications are polling.
const pollInterval = time.Millisecond

// An eventReader hears the daemon's notifications on the setup socket, and announces the events
// behind them.
//
// A bell that wakes this process costs the daemon more than the event itself.
// So the notifications are polling during a flood, and while the program reads for
// itself. A timer then stands in for them, until neither has been so for a turn.
type eventReader struct {
	conn  *Conn
	setup *setup

	// listening is held from waiting for a bell to the end of its announcement,
	// so that nobody sleeps on a bell that another has taken.
	listening sync.Mutex
	heard     [4096]byte
	backlog   bool // at the latest announcement

	timer      *time.Timer
	readItself atomic.Bool // the program has, since the last tick

	interestMu   sync.Mutex
	polling      atomic.Bool
	writeBlocked atomic.Bool // room in the socket is of interest too
}

// setInterest sets polling or writeBlocked.
func (e *eventReader) setInterest(flag *atomic.Bool, value bool) {
	e.interestMu.Lock()
	defer e.interestMu.Unlock()
	flag.Store(value)
	var events uint32
	if e.writeBlocked.Load() {
		events |= unix.EPOLLOUT
	}
	if !e.polling.Load() {
		events |= unix.EPOLLIN
	}
	e.setup.want(events)
}

// listen serves the setup socket until the connection ends.
func (e *eventReader) listen(resumeWrite func()) {
	e.setup.until(func() bool {
		for more := true; more && e.conn.Err() == nil; {
			if e.writeBlocked.Load() {
				resumeWrite()
			}
			e.listening.Lock()
			more = e.drainNotifications() && e.dispatch()
			e.listening.Unlock()
		}
		return e.conn.Err() != nil
	})
}

// drainNotifications discards the daemon's notifications, and reports whether there were any.
func (e *eventReader) drainNotifications() bool {
	for {
		n, err := unix.Read(e.setup.fd, e.heard[:])
		switch {
		case n > 0:
			return true
		case err == nil:
			_ = e.conn.Fail(errHangUp)
		case errors.Is(err, unix.EINTR):
			continue
		case !notNow(err):
			_ = e.conn.Fail(failure("read", err))
		}
		return false
	}
}

// dispatch has all waiting events read, and reports whether it is worth looking
// for more at once. The caller holds listening, as for startPolling.
func (e *eventReader) dispatch() bool {
	outlook := e.conn.dispatch()
	for outlook == More && e.conn.Err() == nil {
		e.drainNotifications()
		outlook = e.conn.dispatch()
	}
	if e.backlog = outlook == Flood; e.backlog {
		e.startPolling()
	}
	return !e.backlog
}

func (e *eventReader) startPolling() {
	if !e.polling.Load() {
		e.setInterest(&e.polling, true)
		e.timer.Reset(pollInterval)
	}
}

// try calls f under listening, unless the connection has ended, or another is
// listening and so reads the events.
func (e *eventReader) try(f func()) {
	if e.listening.TryLock() {
		defer e.listening.Unlock()
		if e.conn.Err() == nil {
			f()
		}
	}
}

// stopPolling empties the socket, since notifications that are in it already wake nobody, and
// while it is full no other comes.
func (e *eventReader) stopPolling() {
	e.setInterest(&e.polling, false)
	for e.drainNotifications() {
		continue
	}
	e.dispatch()
}

// tick stands in for the notifications.
func (e *eventReader) tick() {
	again := true
	if !e.readItself.Swap(false) {
		e.try(func() {
			e.drainNotifications()
			if e.dispatch(); !e.backlog {
				e.stopPolling()
			}
			again = e.polling.Load()
		})
	}
	if again && e.conn.Err() == nil {
		e.timer.Reset(pollInterval)
	}
}

func (e *eventReader) readSoon(limit time.Duration, wanted func() bool) {
	e.try(func() {
		if wanted() {
			e.readItself.Store(true)
			e.startPolling()
			e.setup.poll(unix.POLLIN, limit)
			e.drainNotifications()
			e.dispatch()
		}
	})
}

func (e *eventReader) readInBackground() {
	if e.polling.Load() {
		e.try(e.stopPolling)
	}
}

// stop ends listen, and waits for the others who use the socket.
func (e *eventReader) stop() {
	e.setup.interrupt()
	e.listening.Lock()
	defer e.listening.Unlock()
	e.timer.Stop()
}
