// Package liveness tells whether a daemon is answering, and, after a silence,
// whether its ring is current. One probe serves all of a process's connections
// to the same daemon.
package liveness

import (
	"context"
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
)

type key struct {
	daemon  conn.Daemon
	timeout time.Duration
}

var shared = struct {
	sync.Mutex
	monitors map[key]*monitor
}{monitors: map[key]*monitor{}}

// A Watcher is one subscription to a daemon's monitor.
type Watcher struct {
	m      *monitor
	conn   *conn.Conn
	key    key
	notify func(stall error)
}

// Watch calls notify with the cause when c's daemon has not been heard for
// timeout, and again if the cause changes. It calls it with nil once the daemon
// answers again and its ring is known to be current. The calls come one at a
// time, on a goroutine that handles share. They must not block or close the Watcher.
func Watch(c *conn.Conn, opts conn.Options, timeout time.Duration, notify func(stall error)) *Watcher {
	w := &Watcher{conn: c, key: key{c.Daemon(), timeout}, notify: notify}
	shared.Lock()
	defer shared.Unlock()
	if w.m = shared.monitors[w.key]; w.m == nil || w.m.orphaned() {
		opts.Logger, opts.Small, opts.Urgent = nil, true, true
		ctx, cancel := context.WithCancel(context.Background())
		w.m = &monitor{probe: probe{opts: opts}, timeout: timeout, stop: cancel, watchers: map[*Watcher]bool{}}
		if c.HandshakeTime() >= timeout {
			w.m.stall = errSlow // A probe that starts only now would not see the silence that c has waited out.
		}
		w.m.running.Go(func() { w.m.run(ctx) })
		shared.monitors[w.key] = w.m
	}
	w.m.mu.Lock()
	defer w.m.mu.Unlock()
	w.m.watchers[w] = true
	if w.m.stall != nil {
		notify(w.m.stall)
	}
	return w
}

// orphaned reports whether all watchers have lost their connections. A stall
// may then be that of an earlier daemon, which has the same key where pids are hidden.
func (m *monitor) orphaned() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for w := range m.watchers {
		if !w.conn.Ended() {
			return false
		}
	}
	return true
}

// QueueHasRoom reports whether the daemon is known to have room in its send
// queue. Flow control alone does not tell: a membership change sets it too.
func (w *Watcher) QueueHasRoom() bool { return w.m.probe.queueHasRoom() }

// Close ends the calls of notify, and stops the probe with its last Watcher.
func (w *Watcher) Close() {
	shared.Lock()
	w.m.mu.Lock()
	delete(w.m.watchers, w)
	last := len(w.m.watchers) == 0
	w.m.mu.Unlock()
	if last && shared.monitors[w.key] == w.m {
		delete(shared.monitors, w.key)
	}
	shared.Unlock()
	if last {
		w.m.stop()
		w.m.running.Wait()
	}
}
