package cmap

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Watcher]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config

	// Exact watches the one key that is named, and not all that begin so.
	Exact bool

	// Stats watches the statistics map whatever the prefix. Only a prefix that is too
	// short to name that map needs it, such as the empty one.
	Stats bool
}

// A Watcher follows keys. Each epoch gives a snapshot and then every change to
// it, without a gap. Its methods are safe for concurrent use.
type Watcher struct {
	s *redial.Stream[Event]
}

// Watch waits for the daemon, and follows the keys that begin with prefix, which
// need not exist yet. The empty prefix follows all. The context bounds only the
// first wait.
//
// Keys under "stats." come from the statistics map, which needs corosync 3.0. There the
// daemon reports less. With Exact it samples the key every 1.5 s. Without, it reports only
// keys that come and go, and none under "stats.schedmiss.". The keys of connections are
// left out as by [StatsClient.Keys]. A name that ends in ".procname" cannot be watched
// there, because that would corrupt the daemon's memory.
func Watch(ctx context.Context, prefix string, cfg *Config) (*Watcher, error) {
	if cfg == nil {
		cfg = &Config{}
	}
	t, op := target{prefix, cfg.Exact, cfg.Stats || namesStats(prefix)}, about("watch", prefix)
	if err := t.check(); err != nil {
		return nil, refuse(op, err)
	}
	s, err := redial.OpenStream(ctx, redial.StreamConfig[Event]{Service: service, Op: op, IPC: &cfg.IPC, Subscribe: t.subscribe})
	if err != nil {
		return nil, err
	}
	return &Watcher{s}, nil
}

// Next waits for the next event. After Close, or when the Watcher has given up,
// it returns what was queued, whose last is Disconnected, and then the reason.
func (w *Watcher) Next(ctx context.Context) (Event, error) { return w.s.Next(ctx) }

// TryNext is [Watcher.Next] that never waits, and puts the event into e. If none is
// there, ok is false and that is no error. Use it with [Watcher.Ready].
func (w *Watcher) TryNext(e *Event) (ok bool, err error) { return w.s.TryNext(e) }

// Ready returns a channel for a select loop, which is always the same one. A value
// can be received from it when [Watcher.TryNext] may have an event or an error.
// Call TryNext at least once after each receive; the channel is ready again if
// there is more to do.
func (w *Watcher) Ready() <-chan struct{} { return w.s.Ready() }

// Events yields what Next returns. It ends after an error, and without one
// after Close.
func (w *Watcher) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, w.Next)
}

// Close ends the watch. It may be called again, and returns nil.
func (w *Watcher) Close() error { return cmp.Or(w, new(Watcher)).s.Close() }

// Done returns a channel that is closed when the Watcher has ended for good: by
// Close, by giving up, or by a failure that retrying cannot cure. It does not wait for
// queued events to be taken.
func (w *Watcher) Done() <-chan struct{} { return w.s.Done() }

// Err returns nil until Done is closed, and then the reason for the end.
func (w *Watcher) Err() error { return w.s.Err() }

// A target is what a watcher follows.
type target struct {
	name         string
	exact, stats bool
}

// follows reports whether a key that the daemon tells of belongs in the stream.
func (t target) follows(key string) bool {
	return !t.stats || namesConnections(t.name) || !namesConnections(key)
}

func (t target) check() error {
	switch {
	// The daemon reads the named key into eight bytes, also if it is a prefix.
	case t.stats && strings.HasSuffix(t.name, ".procname"):
		return errors.New("watching a procname key would corrupt corosync's memory; get it, or watch a shorter prefix")
	case t.stats && checkOnStats(t.name) != nil:
		return errOnConfig
	case t.exact:
		return checkKey(t.name)
	}
	return checkPrefix(t.name)
}
