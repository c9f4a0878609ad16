package cfg

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var (
	// ErrAnswered means that a [Question] was answered before.
	ErrAnswered = errors.New("the question has been answered already")

	// ErrTooLate means that a [Question] is no longer open.
	ErrTooLate = errors.New("the question is no longer open: its time ran out, or the request was withdrawn")
)

// A Question asks whether the daemon may shut down. The daemon waits for the
// answer for 5 s, or for the milliseconds in the cmap key cfg.shutdown_timeout.
// Silence counts as a veto. Closing the [Watcher] counts as consent, and
// overrides a veto while others have yet to answer.
//
// The daemon would count a second answer as another program's, so only the
// first is sent, and none once the next question has come. The methods are
// safe for concurrent use.
//
// The daemon does not match answers to questions. If the next question is already on its
// way, a late answer counts for that one. Watchers are not told when somebody else has
// vetoed.
type Question struct {
	// Mode is [ShutdownRequest], or [ShutdownRegardless] if a veto has no effect.
	Mode ShutdownMode

	link     *redial.Link
	open     context.Context // ends with the next question, or the epoch
	answered atomic.Bool
}

// Allow consents to the shutdown. The error wraps [ErrAnswered], [ErrTooLate]
// or [ipc.ErrDisconnected] if the answer cannot count. It may be given again
// only after an error that wraps [ipc.ErrNotSent].
func (q *Question) Allow(ctx context.Context) error {
	return redial.Wrap(service, "allow shutdown", q.answer(ctx, 1))
}

// Veto refuses the shutdown. Its errors are those of [Question.Allow].
func (q *Question) Veto(ctx context.Context) error {
	return redial.Wrap(service, "veto shutdown", q.answer(ctx, 0))
}

func (q *Question) answer(ctx context.Context, answer uint32) error {
	const request, size, answerAt, reply = 4, 24, 16, 13
	if q.link == nil {
		return errs.NotSent(errs.Invalid("the Question did not come from a Watcher"))
	}
	if err := wait.Cause(q.open); err != nil && !q.answered.Load() {
		return errs.NotSent(err)
	}
	if q.answered.Swap(true) {
		return ErrAnswered
	}
	m := wire.NewMessage(request, size)
	m.PutU32(answerAt, answer)
	both, cancel := wait.Either(ctx, q.open)
	defer cancel()
	err := q.link.Ask(both, m, reply, nil)
	mark := errs.Unconfirmed
	if errors.Is(err, ipc.ErrNotSent) {
		q.answered.Store(false)
		mark = errs.NotSent
	}
	switch {
	case errors.Is(err, ipc.CodeAccess):
		return ErrTooLate
	case errors.Is(err, context.Canceled) && ctx.Err() == nil:
		return mark(context.Cause(q.open))
	}
	return err
}

// decodeQuestion reports false for any other event.
func decodeQuestion(r *wire.Reader) (mode ShutdownMode, ok bool) {
	const event, modeAt = 10, 24
	// The same event with another status tells that the time has run out.
	if r.ID() != event || ipc.Code(r.Status()) != ipc.CodeOK {
		return 0, false
	}
	mode = ShutdownMode(r.U32(modeAt))
	return mode, r.Err() == nil
}
