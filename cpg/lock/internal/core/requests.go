package core

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/internal/errs"
)

// This file serves the member's own callers.

const (
	// MaxRequestBytes bounds a member's requests.
	MaxRequestBytes = 60 << 20
	// RequestOverhead is what each counts beyond its name and its value.
	RequestOverhead = 40
	// maxUnsent bounds the messages that wait for an exchange to finish, or for room.
	maxUnsent = 1 << 20
	// slowEcho is far less than corosync takes to drop a node from the ring.
	slowEcho = 100 * time.Millisecond
)

// A Request is a lock as its own member knows it. It is used once. The caller sets the
// first fields, and may read the others that are exported.
type Request struct {
	Name, Value string
	Mode        table.Mode
	Try         bool
	PID         uint32

	ID      uint64
	Token   uint64
	Wanted  bool
	Block   table.Block // as of the last grant or conversion, or as SetBlock has left it
	Written bool        // Block has yet to be sent.

	state    requestState
	want     table.Mode // the mode of the conversion that it waits for, or 0
	dropped  bool       // It needs no release: it is a try that the table has refused, or a leave has sent one.
	listed   bool       // It is in ready or delayed.
	serial   uint64     // counts its conversions in this view
	asked    time.Duration
	barriers int // how many must come back before a grant counts
}

type requestState uint8

const (
	waiting requestState = iota
	holding
	losing // The caller has been told, and may still be using the lock.
	ended
)

func (r *Request) size() int { return len(r.Name) + len(r.Value) + RequestOverhead }

func (r *Request) claim() table.Claim {
	c := table.Claim{
		Key: table.Key{ID: r.ID}, Name: r.Name, Value: r.Value, Mode: r.Mode, PID: r.PID, Try: r.Try,
		Held: r.state != waiting, Lost: r.state == losing, Token: r.Token,
	}
	if r.want != 0 {
		c.Want = r.Mode.With(r.want)
	}
	return c
}

// A Notice tells a caller what has happened to its request.
type Notice struct {
	Kind NoticeKind
	ID   uint64
	Err  error
}

// A NoticeKind says what a Notice reports.
type NoticeKind int

const (
	// Decided ends the wait for a lock. Without an error it is granted.
	Decided NoticeKind = iota
	// Converted ends a conversion. Without an error it has taken place.
	Converted
	// Wanted says that another request waits for this one.
	Wanted
	// Lost tells a holder to stop at once, and then to unlock.
	Lost
)

type callers struct {
	requests     map[uint64]*Request
	lastID       uint64
	bytes        int
	held, losing int  // The first includes the second.
	promised     bool // The program has promised that all holders have stopped.

	returned []*Request    // Their messages have come back since the last Flush.
	ready    []*Request    // The table has news for them.
	delayed  []*Request    // Their grants wait for a lease, the directory, the guard or the clock.
	retryAt  time.Duration // when the clock lets one of those through, or 0
	tries    []*Request    // They wait for the end of a first view's wait.

	writes     []namedBlock // the value blocks that have not come back yet
	handedOver int          // how many of them the last state had

	stopBy      time.Duration // when the lost holders must have stopped
	guard       time.Duration // the guard's deadline, or 0
	awaitsGuard bool
	guardErr    error
}

// sorted returns the requests in their order, so that outputs do not depend on a map's.
func (s *callers) sorted() []*Request {
	return slices.SortedFunc(maps.Values(s.requests), func(a, b *Request) int { return cmp.Compare(a.ID, b.ID) })
}

func (c *Core) notify(kind NoticeKind, r *Request, err error) {
	c.out.Notices = append(c.out.Notices, Notice{kind, r.ID, err})
}

// Lock asks for a lock. Unless it returns an error, a Notice has the answer. Here now
// may be too early, which at worst makes the request seem slow.
func (c *Core) Lock(r *Request, now time.Duration) error {
	c.advance(now)
	s := &c.callers
	switch {
	case c.closed != nil:
		return c.closed
	case s.bytes+r.size() > MaxRequestBytes, c.unsent.Len() >= maxUnsent:
		return errTooMany
	case r.Try && (c.suspended != nil && c.suspended != errNoViewYet || c.overdue != nil): //nolint:errorlint // it is never wrapped
		return c.unavailable()
	}
	s.lastID++
	r.ID = s.lastID
	s.requests[r.ID], s.bytes = r, s.bytes+r.size()
	c.sendAcquire(r)
	if s.losing > 0 && c.isOwnLostLock(r.Name) {
		c.log(slog.LevelWarn, "a request waits for this process's own lost lock, which must be unlocked first", slog.String("lock", r.Name))
	}
	return nil
}

func (c *Core) sendAcquire(r *Request) {
	claim := r.claim()
	r.asked, r.dropped = c.now, false
	c.send(message{op: acquireOp, claim: &claim})
}

// Unlock ends a request, granted or not. A caller that still waits is told why.
func (c *Core) Unlock(r *Request, why error) {
	s, m := &c.callers, message{op: releaseOp, id: r.ID}
	switch r.state {
	case ended:
		return
	case waiting:
		c.notify(Decided, r, why)
	case losing:
		s.losing--
		r.Block, r.Written = table.Block{Invalid: true}, r.Mode.Writes()
		fallthrough
	default:
		s.held--
		c.endConversion(r, why)
		m.block = c.takeBlock(r)
	}
	r.state, s.bytes = ended, s.bytes-r.size()
	delete(s.requests, r.ID)
	if !r.dropped {
		c.send(m)
	}
}

// SetBlock sets the value block that an unlock or a conversion to a weaker mode will send.
func (r *Request) SetBlock(value string) {
	r.Block, r.Written = table.Block{Value: value}, true
}

// takeBlock returns the value block that is to be sent, or nil.
func (c *Core) takeBlock(r *Request) *table.Block {
	if !r.Written {
		return nil
	}
	b := r.Block
	r.Written, b.Version = false, c.table.Block(r.Name).Version+uint64(len(c.callers.writes))+1
	c.callers.writes = append(c.callers.writes, namedBlock{r.Name, b})
	return &b
}

// Convert asks for another mode for a lock that is held, and waits for no other
// conversion. Unless it returns an error, a Notice has the answer.
//
// The table is asked for a mode that also covers the old one, and the rest is given
// up once the caller has its answer. So a conversion can be cancelled at any time.
func (c *Core) Convert(r *Request, mode table.Mode, now time.Duration) error {
	c.advance(now)
	switch {
	case r.state != holding:
		return ErrLost
	case mode == r.Mode:
		c.notify(Converted, r, nil)
	case c.unsent.Len() >= maxUnsent:
		return errTooMany
	case r.Mode.Covers(mode):
		r.Mode, r.Wanted = mode, false
		c.sendConvert(r, mode, c.takeBlock(r))
		c.notify(Converted, r, nil)
	default:
		r.want, r.asked = mode, c.now
		c.sendConvert(r, r.Mode.With(mode), nil)
	}
	return nil
}

func (c *Core) sendConvert(r *Request, mode table.Mode, block *table.Block) {
	r.serial++
	c.send(message{op: convertOp, id: r.ID, mode: mode, serial: r.serial, block: block})
}

// Withdraw ends the wait for a lock or for a conversion, if there is one.
func (c *Core) Withdraw(r *Request, why error) {
	if r.state == waiting {
		c.Unlock(r, why)
	} else if r.want != 0 {
		c.endConversion(r, why)
		c.sendConvert(r, r.Mode, nil)
	}
}

func (c *Core) endConversion(r *Request, err error) {
	if r.want != 0 {
		r.want = 0
		c.notify(Converted, r, err)
	}
}

// loseAll tells all holders that their locks are no longer safe.
func (c *Core) loseAll(why error) {
	s := &c.callers
	lost := s.held - s.losing
	if lost == 0 {
		return
	}
	if s.losing == 0 {
		s.stopBy = c.lease.expiry + c.cfg.Terms.StopTime // The others wait that long in any case.
	}
	if !s.promised {
		c.stats.Losses += uint64(lost)
		c.log(slog.LevelWarn, "locks are lost", slog.Int("locks", lost), slog.Any("cause", why))
		if c.cfg.Terms.GuardDelay > 0 {
			c.log(slog.LevelWarn, "the guard fires unless the lost locks are unlocked in time", slog.Duration("within", max(s.stopBy-c.now, 0).Round(time.Millisecond)))
		}
	}
	why, s.losing = errs.Mark(why, ErrLost), s.held
	for _, r := range s.requests {
		if r.state == holding {
			r.state = losing
			c.notify(Lost, r, why)
			c.Withdraw(r, why)
		}
	}
}

func (c *Core) denyTries() {
	var why error
	for _, r := range c.callers.requests {
		if r.Try && r.state == waiting {
			if why == nil {
				why = c.unavailable()
			}
			c.Unlock(r, why)
		}
	}
}

// handOverRequests returns this member's part of the next table.
func (c *Core) handOverRequests() (claims []table.Claim, blocks []namedBlock) {
	s := &c.callers
	claims = make([]table.Claim, 0, len(s.requests))
	for _, r := range s.requests {
		claim := r.claim()
		r.barriers, r.serial, r.dropped = 0, 0, false
		if queued := c.ownClaim(r); queued != nil && (!claim.Held || claim.Want != 0) {
			claim.Ticket = queued.Ticket
		}
		claims = append(claims, claim)
	}
	slices.SortFunc(claims, func(a, b table.Claim) int { return cmp.Compare(a.ID, b.ID) })
	for name, b := range c.table.Blocks() {
		for claim := range c.table.Named(name) {
			if claim.Owner == c.index {
				blocks = append(blocks, namedBlock{name, b})
				break
			}
		}
	}
	s.returned, s.tries, s.handedOver = nil, nil, len(s.writes)
	return claims, append(blocks, s.writes...)
}

func (c *Core) installRequests() {
	s := &c.callers
	s.writes, s.handedOver, c.out.AllNames = s.writes[s.handedOver:], 0, true
	c.retryDelayed()
	c.takeChanges()
	c.reserveTokens()
}

func (c *Core) ownClaim(r *Request) *table.Claim {
	return c.table.Get(table.Key{Owner: c.index, ID: r.ID})
}
