package cmap

import (
	"context"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
)

// A subscription turns one epoch into events.
type subscription struct {
	redial.Feed[Event]
	target target
	mirror mirror
}

func (t target) subscribe(ctx context.Context, l *redial.Link, q *redial.Queue[Event]) (redial.Handler, error) {
	var stats *statsWarning
	if t.stats {
		stats = new(statsWarning)
		if err := selectStats(ctx, l, stats); err != nil {
			return nil, err
		}
	}
	w := &walker{Link: l, stats: stats}
	allowReloads, err := w.holdReloads(ctx, !t.exact)
	if err != nil {
		return nil, err
	}
	defer allowReloads()
	if err := t.track(ctx, w); err != nil {
		return nil, err
	}
	m, err := t.read(ctx, w)
	if w.endTurn != nil {
		w.abandon(ctx)
	}
	s := &subscription{target: t, mirror: m}
	s.Feed = redial.Feed[Event]{Link: l, Queue: q, Service: service, Op: about("watch", t.name), NewEvent: s.newEvent, Size: Event.size}
	return s, err
}

// track needs a turn, because the daemon enters the name among its keys.
func (t target) track(ctx context.Context, w *walker) error {
	const id, size, maskAt = 7, 296, 280
	mask := int32(trackAdd | trackModify | trackDelete)
	if !t.exact {
		mask |= trackPrefix
	}
	m := keyRequest(id, size, t.name)
	m.PutI32(maskAt, mask)
	return w.askInTurn(ctx, m, id, nil)
}

// read returns the keys, which are being tracked, as they were at one moment.
// They are read one by one, so each that changes meanwhile takes the value of
// its latest event. The daemon sends an event before any later reply.
func (t target) read(ctx context.Context, w *walker) (_ mirror, err error) {
	latest := map[string]change{}
	w.between = func() error {
		return w.ReadEvents(conn.AllWaiting, func(msg []byte) error {
			r := wire.NewReader(msg)
			if c, ok := decodeChange(&r); ok && t.follows(c.Key) {
				latest[c.Key] = c
			}
			return r.Err()
		})
	}

	var entries []Entry
	if t.exact {
		entries, err = w.values(ctx, t.name)
	} else {
		entries, err = w.entries(ctx, t.name)
	}
	if err == nil {
		err = w.step()
	}
	m := mirror(byKey(entries))
	for _, c := range latest {
		m.apply(c)
	}
	return m, err
}

func (s *subscription) newEvent(phase redial.Phase, cause error) Event {
	e := Event{Kind: Kind(phase), Epoch: s.Link.Epoch, Err: cause}
	if e.Kind == Connected {
		e.Snapshot = s.mirror.snapshot()
	}
	return e
}

func (s *subscription) Event(msg []byte) error {
	r := wire.NewReader(msg)
	c, ok := decodeChange(&r)
	if !ok || !s.target.follows(c.Key) {
		return r.Err()
	}
	if e, ok := s.mirror.apply(c); ok {
		e.Epoch = s.Link.Epoch
		return s.Push(e)
	}
	return nil
}
