package cmap

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A walker lists keys on a connection that nothing else is using. It runs each
// iterator to its end at once, for two reasons. The daemon does not copy the
// prefix, but reads it from the request's buffer at the first step, so no other
// request may come before that. And an iterator holds on to its key: deleting
// that key has no effect until it moves on, and deleting it twice frees it
// under the iterator.
type walker struct {
	*redial.Link
	stats   *statsWarning // nil on the configuration map
	release func()        // lets handshakes go on, if they are held
	handle  uint64
	open    bool // the walk was cut short, and its iterator is to be closed

	// between, if not nil, is called before each step.
	between func() error
}

func (w *walker) step() error {
	if w.between == nil {
		return nil
	}
	return w.between()
}

func (w *walker) askIterator(ctx context.Context, id int32, decode func(*wire.Reader)) error {
	const size, handleAt = 24, 16
	m := wire.NewMessage(id, size)
	m.PutU64(handleAt, w.handle)
	return w.Ask(ctx, m, id, decode)
}

func (w *walker) closeIterator(ctx context.Context) error {
	const id = 6
	err := w.askIterator(ctx, id, nil)
	if w.open = errors.Is(err, ipc.ErrNotSent); !w.open {
		w.allowHandshakes()
	}
	return err
}

func (w *walker) keys(ctx context.Context, prefix string) ([]string, error) {
	const openID, openSize, handleAt, nextID, keyAt = 4, 280, 24, 5, 24
	if err := w.guardListing(ctx, prefix); err != nil {
		return nil, err
	}
	err := w.Ask(ctx, keyRequest(openID, openSize, prefix), openID, func(r *wire.Reader) { w.handle = r.U64(handleAt) })
	w.open = err == nil
	var keys []string
	for err == nil {
		if err = w.step(); err == nil {
			err = w.askIterator(ctx, nextID, func(r *wire.Reader) { keys = append(keys, decodeKey(r, keyAt)) })
		}
	}
	if !w.open || !errors.Is(err, ipc.CodeNoSections) {
		return nil, err
	}
	return keys, w.closeIterator(ctx)
}

func (w *walker) entries(ctx context.Context, prefix string) ([]Entry, error) {
	keys, err := w.keys(ctx, prefix)
	if err != nil {
		return nil, err
	}
	return w.values(ctx, keys...)
}

// values leaves out the keys that do not exist.
func (w *walker) values(ctx context.Context, keys ...string) ([]Entry, error) {
	entries := make([]Entry, 0, len(keys))
	for _, key := range keys {
		if err := w.step(); err != nil {
			return nil, err
		}
		switch v, err := get(ctx, w.Link, key); {
		case err == nil:
			entries = append(entries, Entry{key, v})
		case !errors.Is(err, ipc.CodeNotExist):
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
	}
	return entries, nil
}

// stableValues reads the entries until two readings agree, so that they are not a
// mix from before and after a change. It is for keys that seldom change.
func (w *walker) stableValues(ctx context.Context, prefix string) (map[string]Value, error) {
	var previous map[string]Value
	for {
		entries, err := w.entries(ctx, prefix)
		if err != nil {
			return nil, err
		}
		values := byKey(entries)
		if previous != nil && maps.Equal(previous, values) {
			return values, nil
		}
		previous = values
	}
}

func byKey(entries []Entry) map[string]Value {
	values := make(map[string]Value, len(entries))
	for _, e := range entries {
		values[e.Key] = e.Value
	}
	return values
}
