package cmap

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
)

// statsLocks holds a [wait.Lock] for each directory of sockets, and so for each daemon.
var statsLocks sync.Map

// statsLock returns the lock under which this process reads the statistics of l's
// daemon. When a connection closes, corosync 3.0.0 to 3.1.3 frees its keys, but leaves
// one in the map while an iterator stands on it. A second reader that comes to that
// key can crash the daemon. So there is one reader at a time.
func statsLock(l *redial.Link) wait.Lock {
	lock, _ := statsLocks.LoadOrStore(l.Daemon().Dir, wait.NewLock())
	return lock.(wait.Lock)
}

// A statsWarning tells of the crash that statsLock cannot prevent: one that is caused
// by a reader in another process. It is given once for a connection.
type statsWarning struct{ due atomic.Bool }

// beforeListing warns if the prefix covers the keys of connections.
func (w *statsWarning) beforeListing(l *redial.Link, prefix string) {
	const connections = "stats.ipcs.service"
	if (strings.HasPrefix(prefix, connections) || strings.HasPrefix(connections, prefix)) && w.due.Swap(false) {
		l.Config.Logger.Warn("this corosync is older than 3.1.6; up to 3.1.3 it can crash if two programs list the statistics of connections at once",
			"prefix", prefix)
	}
}
