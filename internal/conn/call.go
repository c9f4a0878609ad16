package conn

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
)

const (
	// replySpin is how long to poll for a reply before sleeping. Most come
	// sooner than a sleeping thread could be woken.
	replySpin = 50 * time.Microsecond
	// replySleep bounds one sleep. A wake that comes just before the sleep
	// begins is missed, and the caller then loses this much time.
	replySleep = 50 * time.Millisecond
)

// canSpin reports whether the daemon can run while this process polls for it.
var canSpin = runtime.NumCPU() > 1

// Call sends head and body as one request and returns the reply, which has at
// least a header. It repeats the request for as long as the daemon answers
// TRY_AGAIN. Any other refusal is returned as a bare [Code], and all other
// errors wrap [errs.ErrNotSent] or [errs.ErrUnconfirmed].
func (c *Conn) Call(ctx context.Context, head, body []byte) ([]byte, error) {
	state := &call{conn: c}
	w := wait.Wait{End: c.ctx, Log: c.log, Peer: state}
	for {
		reply, err := c.exchange(ctx, &w, head, body)
		if err != nil {
			return nil, err
		}
		r := wire.NewReader(reply)
		switch code := Code(r.Status()); code {
		case CodeOK:
			return reply, nil
		case CodeTryAgain:
			state.refused = true
			c.refusals.Add(1)
			if err := w.Pause(ctx, "the daemon to accept a request"); err != nil {
				return nil, errs.NotSent(err)
			}
		default:
			return nil, code
		}
	}
}

// A call is the [wait.Peer] of one Call. It adds what that Call has seen to the
// obstacles that the connection knows.
type call struct {
	conn    *Conn
	refused bool // the daemon has answered TRY_AGAIN
}

// Obstacle implements [wait.Peer].
func (c *call) Obstacle(waited time.Duration) error {
	switch err := c.conn.Obstacle(waited); {
	case err != nil:
		return err
	case c.refused:
		return CodeTryAgain
	case waited >= wait.FirstReport && c.conn.inspect(transport.unread):
		return errs.ErrStalled // A client has no probe, and can only infer this.
	}
	return nil
}

// Refusals returns how often the daemon has answered TRY_AGAIN.
func (c *Conn) Refusals() uint64 { return c.refusals.Load() }

// Ask is Call for a reply of a known id, which decode reads unless it is nil.
// A reply with another id, or too short for decode, ends the connection.
func (c *Conn) Ask(ctx context.Context, request []byte, replyID int32, decode func(*wire.Reader)) error {
	reply, err := c.Call(ctx, request, nil)
	if err != nil {
		return err
	}
	r := wire.NewReader(reply)
	if r.ID() != replyID {
		return errs.Unconfirmed(c.Fail(wire.Malformed(fmt.Sprintf("a reply has id %d in place of %d", r.ID(), replyID))))
	}
	if decode != nil {
		decode(&r)
	}
	if r.Err() != nil {
		return errs.Unconfirmed(c.Fail(r.Err()))
	}
	return nil
}

func (c *Conn) exchange(ctx context.Context, w *wait.Wait, head, body []byte) ([]byte, error) {
	if err := c.callLock.Acquire(ctx, w, "an earlier request to be answered"); err != nil {
		return nil, errs.NotSent(err)
	}
	defer c.callLock.Release()
	// Some replies are deferred, and a later request could overtake them.
	if c.owed {
		if _, err := c.awaitReply(ctx, w, "the reply to a cancelled request"); err != nil {
			return nil, errs.NotSent(err)
		}
	}
	if err := c.send(ctx, w, head, body); err != nil {
		return nil, err
	}
	c.owed = true
	reply, err := c.awaitReply(ctx, w, "the daemon's reply")
	if err != nil {
		return nil, errs.Unconfirmed(err)
	}
	return reply, nil
}

func (c *Conn) awaitReply(ctx context.Context, w *wait.Wait, what string) ([]byte, error) {
	w.Begin()
	for start := time.Now(); canSpin && time.Since(start) < replySpin; {
		if reply, err := c.takeReply(0); reply != nil || err != nil {
			return reply, err
		}
	}
	defer context.AfterFunc(ctx, c.t.wakeReply)()
	for {
		// The daemon may have answered just before the end, so look once more.
		ended, sleep := w.Check(ctx, what), replySleep
		if ended != nil {
			sleep = 0
		}
		if reply, err := c.takeReply(sleep); reply != nil || err != nil {
			return reply, err
		}
		if ended != nil {
			return nil, ended
		}
		w.Report(what)
	}
}

// takeReply returns the next reply, or nil if none comes within sleep. The caller
// holds callLock.
func (c *Conn) takeReply(sleep time.Duration) ([]byte, error) {
	if c.closed {
		return nil, c.Err()
	}
	if sleep > 0 {
		if err := c.t.awaitReply(sleep); err != nil {
			return nil, c.Fail(err)
		}
	}
	reply, err := c.t.reply()
	if reply == nil || err != nil {
		return nil, c.Fail(err)
	}
	if err := checkHeader(reply); err != nil {
		return nil, c.Fail(err)
	}
	c.owed = false
	return reply, nil
}

// checkHeader checks that a reply or event is as long as it claims.
func checkHeader(msg []byte) error {
	r := wire.NewReader(msg)
	if len(msg) < wire.ReplyHeaderSize || int(r.Size()) != len(msg) {
		return wire.Malformed(fmt.Sprintf("a message of %d bytes claims to have %d", len(msg), r.Size()))
	}
	return nil
}
