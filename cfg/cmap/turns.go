package cmap

import (
	"context"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wire"
)

// A statsWarning tells of a crash that taking turns cannot prevent, because the other
// reader is in another process. It is given once for a connection.
type statsWarning struct{ due atomic.Bool }

// takeTurn waits until no other handle of this process has an iterator on the walker's
// map, or is changing that map.
func (w *walker) takeTurn(ctx context.Context) (end func(), err error) {
	if w.stats != nil {
		return w.TakeTurn(ctx, w.Daemon().Turns().Stats)
	}
	return w.TakeTurn(ctx, w.Daemon().Turns().Config)
}

// holdReloads waits for this process's reloads, and holds up new ones, if a call lists the
// configuration map. It comes before all other locks, so that only listings wait for a reload.
func (w *walker) holdReloads(ctx context.Context, lists bool) (end func(), err error) {
	if !lists || w.stats != nil {
		return func() {}, nil
	}
	return w.TakeTurn(ctx, w.Daemon().Turns().Reload)
}

// askInTurn makes a request that must not meet an iterator.
func (w *walker) askInTurn(ctx context.Context, request []byte, replyID int32, decode func(*wire.Reader)) error {
	end, err := w.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer end()
	return w.Ask(ctx, request, replyID, decode)
}

// takeListingTurn is takeTurn for an iterator. If that will meet the keys of connections,
// it also keeps this process from making connections.
func (w *walker) takeListingTurn(ctx context.Context, prefix string) (end func(), err error) {
	endTurn, err := w.takeTurn(ctx)
	if err != nil || w.stats == nil || !namesConnections(prefix) {
		return endTurn, err
	}
	if w.stats.due.Swap(false) {
		w.Config.Logger.Warn("this corosync is older than 3.1.6; up to 3.1.3 it can crash if two programs list the statistics of connections at once",
			"prefix", prefix)
	}
	waiting := w.NewWait(w.Context())
	allowHandshakes, err := w.Daemon().Turns().HoldHandshakes(ctx, &waiting)
	if err != nil {
		endTurn()
		return nil, errs.NotSent(err)
	}
	return func() {
		allowHandshakes()
		endTurn()
	}, nil
}
