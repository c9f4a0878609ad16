package cmap

import (
	"cmp"
	"context"
	"iter"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// A Client reads and writes the configuration map. It connects again when it
// needs to, so a call waits for a daemon that is away. Nothing is cached. Its
// methods are safe for concurrent use.
//
// An error names the key. It wraps [ipc.CodeNotExist] for a missing key,
// [ipc.CodeAccess] for a read-only one, and [ErrBadKey] for an impossible one.
// Asking for the statistics gives an error that says to use [OpenStats].
type Client struct {
	m mapClient
}

// Open waits for the daemon, and connects to its configuration map. The context
// bounds only that. The configuration may be nil.
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	m, err := openMap(ctx, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{m}, nil
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil.
func (c *Client) Close() error { return cmp.Or(c, new(Client)).m.close() }

// Get returns a key's value, whatever its type. The function [Get] returns a
// Go type.
func (c *Client) Get(ctx context.Context, key string) (Value, error) { return c.m.get(ctx, key) }

// Set creates or replaces a key, which may change its type. For a value over
// [MaxValueBytes] the error wraps [ipc.ErrTooLarge]. A key under "stats." is refused.
func (c *Client) Set(ctx context.Context, key string, v Value) error {
	if err := checkOnConfig(key); err != nil { // The daemon would store it, where no watch finds it.
		return refuse(about("set", key), err)
	}
	return c.m.set(ctx, key, v)
}

// Delete removes a key, even one that another program has stored under "stats.".
func (c *Client) Delete(ctx context.Context, key string) error {
	return c.m.do(ctx, about("delete", key), checkKey(key), func(w *walker) error {
		return c.m.explain(key, w.remove(ctx, key))
	})
}

// Adjust adds step to an integer of any width, atomically, and wraps round. For
// other types the error wraps [ErrWrongType]. It is never repeated: if it may
// have taken effect, the error wraps [ipc.ErrUnconfirmed]. A key under "stats." is refused.
func (c *Client) Adjust(ctx context.Context, key string, step int32) error {
	op := about("adjust", key)
	if err := cmp.Or(checkKey(key), checkOnConfig(key)); err != nil {
		return refuse(op, err)
	}
	return c.m.c.Once(ctx, op, c.m.exclusive(ctx, false, func(w *walker) error { return w.adjust(ctx, key, step) }))
}

// Keys yields the keys that begin with prefix, in byte order, or else one
// error. All are read before the first is yielded, so the loop's body may use
// the client and change the map. They are read one by one; for a picture of one
// moment, use [Watch].
//
// The listings and writes of one process take turns, and a listing waits for the process's
// reloads. If another process adds or deletes keys under the prefix meanwhile, a bug in
// libqb can lose a key or crash corosync.
func (c *Client) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return c.m.keys(ctx, prefix)
}

// Entries is [Client.Keys] with the values.
func (c *Client) Entries(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return c.m.entries(ctx, prefix)
}

// A Getter is a [Client] or a [StatsClient].
type Getter interface {
	Get(ctx context.Context, key string) (Value, error)
}

// Get returns a key's value as a T. Nothing is converted: for a value of
// another type the error wraps [ErrWrongType].
func Get[T Native](ctx context.Context, from Getter, key string) (x T, err error) {
	v, err := from.Get(ctx, key)
	if err != nil {
		return x, err
	}
	x, err = As[T](v)
	return x, redial.Wrap(service, about("get", key), err)
}

// Set is [Client.Set] for a Go type.
func Set[T Native](ctx context.Context, c *Client, key string, x T) error {
	return c.Set(ctx, key, ValueOf(x))
}
