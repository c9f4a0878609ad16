package cmap

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const service = "cmap"

// A mapClient is the part that [Client] and [StatsClient] share. It gives each call
// the connection to itself, because an open iterator is fragile: see [walker].
type mapClient struct {
	c        *redial.Client
	callLock wait.Lock
	stats    *statsWarning // nil on the configuration map
}

func openMap(ctx context.Context, cfg *ipc.Config, stats *statsWarning) (mapClient, error) {
	var setup func(context.Context, *redial.Link) error
	if stats != nil {
		setup = func(ctx context.Context, l *redial.Link) error { return selectStats(ctx, l, stats) }
	}
	c, err := redial.OpenClient(ctx, service, cfg, setup)
	return mapClient{c, wait.NewLock(), stats}, err
}

func (m mapClient) close() error {
	if err := m.c.Close(); err != nil {
		return err
	}
	<-m.callLock
	m.callLock.Release()
	return nil
}

// exclusive makes f the only user of its connection. Only if lists is set may f open an iterator.
func (m mapClient) exclusive(ctx context.Context, lists bool, f func(*walker) error) func(*redial.Link) error {
	return func(l *redial.Link) error {
		w := &walker{Link: l, stats: m.stats}
		allowReloads, err := w.holdReloads(ctx, lists)
		if err != nil {
			return err
		}
		waiting := l.NewWait(l.Context())
		if err := m.callLock.Acquire(ctx, &waiting, "an earlier call to end"); err != nil {
			allowReloads()
			return errs.NotSent(err)
		}
		if err = f(w); w.endTurn == nil {
			allowReloads()
			m.callLock.Release()
			return err
		}
		// The caller has given up with an iterator open, so it is closed in the
		// background. The next call waits for that, and so does close.
		go func() {
			defer m.callLock.Release()
			defer allowReloads()
			w.abandon(l.Context())
		}()
		return err
	}
}

// do runs f, which must be harmless to repeat. If bad is not nil, it reports that
// bad argument and does not run f.
func (m mapClient) do(ctx context.Context, op string, bad error, f func(*walker) error) error {
	if bad != nil {
		return refuse(op, bad)
	}
	return m.c.Do(ctx, op, m.exclusive(ctx, false, f))
}

// doListing is do for an f that opens an iterator.
func (m mapClient) doListing(ctx context.Context, op string, bad error, f func(*walker) error) error {
	if bad != nil {
		return refuse(op, bad)
	}
	return m.c.Do(ctx, op, m.exclusive(ctx, true, f))
}

// refuse is the error for a call with a bad argument.
func refuse(op string, err error) error {
	return redial.Wrap(service, op, errs.NotSent(errs.Mark(err, ipc.ErrInvalid)))
}

// otherMap returns an error if a key or prefix that this map lacks belongs to the other.
func (m mapClient) otherMap(name string) error {
	if m.stats != nil {
		return checkOnStats(name)
	}
	return checkOnConfig(name)
}

// explain replaces the error for a missing key, if that belongs to the other map.
func (m mapClient) explain(key string, err error) error {
	if errors.Is(err, ipc.CodeNotExist) {
		return cmp.Or(m.otherMap(key), err)
	}
	return err
}

func (m mapClient) get(ctx context.Context, key string) (v Value, err error) {
	err = m.do(ctx, about("get", key), checkKey(key), func(w *walker) (err error) {
		v, err = w.get(ctx, key)
		return m.explain(key, err)
	})
	return v, err
}

func (m mapClient) set(ctx context.Context, key string, v Value) error {
	data, bad := v.encode()
	return m.do(ctx, about("set", key), cmp.Or(checkKey(key), bad), func(w *walker) error {
		return w.set(ctx, key, v.typ, data)
	})
}

func (m mapClient) keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return list(ctx, m, prefix, (*walker).keys)
}

func (m mapClient) entries(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return list(ctx, m, prefix, (*walker).entries)
}

// list yields what read returns: all of its elements, or its error alone.
func list[E any](ctx context.Context, m mapClient, prefix string, read func(*walker, context.Context, string) ([]E, error)) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		var all []E
		err := m.doListing(ctx, about("list", prefix), checkPrefix(prefix), func(w *walker) (err error) {
			if all, err = read(w, ctx, prefix); err == nil && len(all) == 0 {
				return m.otherMap(prefix)
			}
			return err
		})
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
