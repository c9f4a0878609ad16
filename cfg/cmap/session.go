package cmap

import (
	"cmp"
	"context"
	"iter"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const service = "cmap"

// A session is the part that [Client] and [StatsClient] share. It gives each call the
// connection to itself, because an open iterator is fragile: see [walker].
type session struct {
	c        *redial.Client
	callLock wait.Lock
	stats    *statsWarning // nil on the configuration map
}

func openSession(ctx context.Context, cfg *ipc.Config, stats *statsWarning) (session, error) {
	var setup func(context.Context, *redial.Link) error
	if stats != nil {
		setup = func(ctx context.Context, l *redial.Link) error { return selectStats(ctx, l, stats) }
	}
	c, err := redial.OpenClient(ctx, service, cfg, setup)
	return session{c, wait.NewLock(), stats}, err
}

func (s session) close() error {
	if err := s.c.Close(); err != nil {
		return err
	}
	<-s.callLock
	s.callLock.Release()
	return nil
}

// exclusive makes f the only user of its connection.
func (s session) exclusive(ctx context.Context, f func(*walker) error) func(*redial.Link) error {
	return func(l *redial.Link) error {
		wait := l.NewWait(l.Context())
		if err := s.callLock.Acquire(ctx, &wait, "an earlier call to end"); err != nil {
			return errs.NotSent(err)
		}
		w := &walker{Link: l, stats: s.stats}
		endTurn, err := w.takeTurn(ctx)
		if err == nil {
			err = f(w)
		}
		if !w.open {
			endTurn()
			s.callLock.Release()
			return err
		}
		// The caller has given up with an iterator open, so it is closed in the
		// background. The next call waits for that, and so does close.
		go func() {
			defer s.callLock.Release()
			defer endTurn()
			_ = w.closeIterator(l.Context())
		}()
		return err
	}
}

// do runs f, which must be harmless to repeat. If bad is not nil, it reports that
// bad argument and does not run f.
func (s session) do(ctx context.Context, op string, bad error, f func(*walker) error) error {
	if bad != nil {
		return refuse(op, bad)
	}
	return s.c.Do(ctx, op, s.exclusive(ctx, f))
}

// refuse is the error for a call with a bad argument.
func refuse(op string, err error) error {
	return redial.Wrap(service, op, errs.NotSent(errs.Mark(err, ipc.ErrInvalid)))
}

func (s session) get(ctx context.Context, key string) (v Value, err error) {
	err = s.do(ctx, about("get", key), checkKey(key), func(w *walker) (err error) {
		v, err = get(ctx, w.Link, key)
		return err
	})
	return v, err
}

func (s session) set(ctx context.Context, key string, v Value) error {
	data, bad := v.encode()
	return s.do(ctx, about("set", key), cmp.Or(checkKey(key), bad), func(w *walker) error {
		return set(ctx, w.Link, key, v.typ, data)
	})
}

func (s session) keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return each(func() (keys []string, err error) {
		err = s.do(ctx, about("list", prefix), checkPrefix(prefix), func(w *walker) (err error) {
			keys, err = w.keys(ctx, prefix)
			return err
		})
		return keys, err
	})
}

func (s session) entries(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return each(func() (entries []Entry, err error) {
		err = s.do(ctx, about("list", prefix), checkPrefix(prefix), func(w *walker) (err error) {
			entries, err = w.entries(ctx, prefix)
			return err
		})
		return entries, err
	})
}

// each yields what list returns: all of its elements, or its error alone.
func each[E any](list func() ([]E, error)) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		all, err := list()
		if err != nil {
			yield(*new(E), err)
			return
		}
		for _, e := range all {
			if !yield(e, nil) {
				return
			}
		}
	}
}
