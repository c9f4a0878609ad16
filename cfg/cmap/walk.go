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

// A walker makes one call's requests, on a connection that nothing else is using. The
// daemon does not copy an iterator's prefix, but reads it from the request's buffer at
// the first step, so no other request may come before that. An iterator runs to its end
// at once, because it keeps the other handles of this process waiting: see [conn.Turns].
type walker struct {
	*redial.Link
	stats   *statsWarning // nil on the configuration map
	handle  uint64
	endTurn func() // It is nil unless a walk was cut short, and abandon is due.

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

const closeIterator = 6

// abandon gets rid of the iterator of a walk that was cut short, and only then ends the
// turn. If the daemon cannot be asked, it frees the iterator with the connection.
func (w *walker) abandon(ctx context.Context) {
	if w.askIterator(ctx, closeIterator, nil) != nil {
		w.Close()
	}
	w.endTurn()
}

func (w *walker) keys(ctx context.Context, prefix string) (keys []string, err error) {
	prefixes := []string{prefix}
	if w.stats != nil {
		prefixes = aroundConnections(prefix)
	}
	for _, prefix := range prefixes {
		if keys, err = w.appendKeys(ctx, keys, prefix); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

func (w *walker) appendKeys(ctx context.Context, keys []string, prefix string) ([]string, error) {
	const openID, openSize, handleAt, nextID, keyAt = 4, 280, 24, 5, 24
	endTurn, err := w.takeListingTurn(ctx, prefix)
	if err != nil {
		return nil, err
	}
	if err = w.Ask(ctx, keyRequest(openID, openSize, prefix), openID, func(r *wire.Reader) { w.handle = r.U64(handleAt) }); err != nil {
		endTurn() // An iterator stands on no key before its first step.
		return nil, err
	}
	for err == nil {
		if err = w.step(); err == nil {
			err = w.askIterator(ctx, nextID, func(r *wire.Reader) { keys = append(keys, decodeKey(r, keyAt)) })
		}
	}
	if errors.Is(err, ipc.CodeNoSections) {
		if err = w.askIterator(ctx, closeIterator, nil); !errors.Is(err, ipc.ErrNotSent) {
			endTurn()
			return keys, err
		}
	}
	w.endTurn = endTurn
	return nil, err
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
		switch v, err := w.get(ctx, key); {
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
