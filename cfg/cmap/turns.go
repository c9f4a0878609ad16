package cmap

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/errs"
)

// A statsWarning tells of a crash that taking turns cannot prevent, because the other
// reader is in another process. It is given once for a connection.
type statsWarning struct{ due atomic.Bool }

// takeTurn waits until no other handle of this process reads the statistics, if the
// walker is on that map. The caller must call end, also after an error.
func (w *walker) takeTurn(ctx context.Context) (end func(), err error) {
	if w.stats == nil {
		return func() {}, nil
	}
	lock, waiting := w.Daemon().Turns().Stats, w.NewWait(w.Context())
	if err := lock.Acquire(ctx, &waiting, "another handle to finish with the statistics"); err != nil {
		return func() {}, errs.NotSent(err)
	}
	return func() {
		w.allowHandshakes()
		lock.Release()
	}, nil
}

// guardListing keeps this process from making connections while their keys are listed.
func (w *walker) guardListing(ctx context.Context, prefix string) (err error) {
	const connections = "stats.ipcs.service"
	if w.stats == nil || !strings.HasPrefix(prefix, connections) && !strings.HasPrefix(connections, prefix) {
		return nil
	}
	if w.stats.due.Swap(false) {
		w.Config.Logger.Warn("this corosync is older than 3.1.6; up to 3.1.3 it can crash if two programs list the statistics of connections at once",
			"prefix", prefix)
	}
	waiting := w.NewWait(w.Context())
	if w.release, err = w.Daemon().Turns().HoldHandshakes(ctx, &waiting); err != nil {
		return errs.NotSent(err)
	}
	return nil
}

func (w *walker) allowHandshakes() {
	if w.release != nil {
		w.release()
	}
}
