package conn

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// hushTime is how long events can lie unread while the bells are hushed.
const hushTime = time.Millisecond

// An ear hears the daemon's bells on the setup socket, and announces the events
// behind them.
//
// A bell that wakes this process costs the daemon more than the event itself.
// So the bells are hushed during a flood, and while the program reads for
// itself. A timer then stands in for them, until neither has been so for a turn.
type ear struct {
	conn  *Conn
	setup *setup

	// listening is held from waiting for a bell to the end of its announcement,
	// so that nobody sleeps on a bell that another has taken.
	listening sync.Mutex
	heard     [4096]byte
	flooded   bool // at the latest announcement

	timer      *time.Timer
	readItself atomic.Bool // the program has, since the last tick

	interestMu sync.Mutex
	hushed     atomic.Bool
	jammed     atomic.Bool // room in the socket is of interest too
}

// setInterest sets hushed or jammed.
func (e *ear) setInterest(flag *atomic.Bool, value bool) {
	e.interestMu.Lock()
	defer e.interestMu.Unlock()
	flag.Store(value)
	var events uint32
	if e.jammed.Load() {
		events |= unix.EPOLLOUT
	}
	if !e.hushed.Load() {
		events |= unix.EPOLLIN
	}
	e.setup.want(events)
}

// listen serves the setup socket until the connection ends.
func (e *ear) listen(unjam func()) {
	e.setup.until(func() bool {
		for more := true; more && e.conn.Err() == nil; {
			if e.jammed.Load() {
				unjam()
			}
			e.listening.Lock()
			more = e.hear() && e.announce()
			e.listening.Unlock()
		}
		return e.conn.Err() != nil
	})
}

// hear discards the daemon's bells, and reports whether there were any.
func (e *ear) hear() bool {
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

// announce has all waiting events read, and reports whether it is worth looking
// for more at once. The caller holds listening, as for hush.
func (e *ear) announce() bool {
	outlook := e.conn.announce()
	for outlook == More && e.conn.Err() == nil {
		e.hear()
		outlook = e.conn.announce()
	}
	if e.flooded = outlook == Flood; e.flooded {
		e.hush()
	}
	return !e.flooded
}

func (e *ear) hush() {
	if !e.hushed.Load() {
		e.setInterest(&e.hushed, true)
		e.timer.Reset(hushTime)
	}
}

// try calls f under listening, unless the connection has ended, or another is
// listening and so reads the events.
func (e *ear) try(f func()) {
	if e.listening.TryLock() {
		defer e.listening.Unlock()
		if e.conn.Err() == nil {
			f()
		}
	}
}

// unhush empties the socket, since bells that are in it already wake nobody, and
// while it is full no other comes.
func (e *ear) unhush() {
	e.setInterest(&e.hushed, false)
	for e.hear() {
		continue
	}
	e.announce()
}

// tick stands in for the bells.
func (e *ear) tick() {
	again := true
	if !e.readItself.Swap(false) {
		e.try(func() {
			e.hear()
			if e.announce(); !e.flooded {
				e.unhush()
			}
			again = e.hushed.Load()
		})
	}
	if again && e.conn.Err() == nil {
		e.timer.Reset(hushTime)
	}
}

func (e *ear) readSoon(limit time.Duration, wanted func() bool) {
	e.try(func() {
		if wanted() {
			e.readItself.Store(true)
			e.hush()
			e.setup.poll(unix.POLLIN, limit)
			e.hear()
			e.announce()
		}
	})
}

func (e *ear) readInBackground() {
	if e.hushed.Load() {
		e.try(e.unhush)
	}
}

// stop ends listen, and waits for the others who use the socket.
func (e *ear) stop() {
	e.setup.interrupt()
	e.listening.Lock()
	defer e.listening.Unlock()
	e.timer.Stop()
}
