package cmap

import (
	"context"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A subscription turns one epoch into events.
type subscription struct {
	link   *redial.Link
	queue  *redial.Queue[Event]
	op     string
	mirror mirror
	begun  bool
}

func (t target) subscribe(ctx context.Context, l *redial.Link, q *redial.Queue[Event]) (redial.Handler, error) {
	if t.stats {
		if err := selectStats(ctx, l); err != nil {
			return nil, err
		}
	}
	if err := t.track(ctx, l); err != nil {
		return nil, err
	}
	m, err := t.read(ctx, l)
	return &subscription{link: l, queue: q, op: about("watch", t.name), mirror: m}, err
}

func (t target) track(ctx context.Context, l *redial.Link) error {
	const id, size, maskAt = 7, 296, 280
	mask := int32(trackAdd | trackModify | trackDelete)
	if !t.exact {
		mask |= trackPrefix
	}
	m := keyRequest(id, size, t.name)
	m.PutI32(maskAt, mask)
	return l.Ask(ctx, m, id, nil)
}

// read returns the keys, which are being tracked, as they were at one moment.
// They are read one by one, so each that changes meanwhile takes the value of
// its latest event. The daemon sends an event before any later reply.
func (t target) read(ctx context.Context, l *redial.Link) (mirror, error) {
	const allWaiting = 1 << 16
	latest := map[string]change{}
	w := walker{Link: l, between: func() error {
		_, err := l.ReadEvents(allWaiting, func(msg []byte) error {
			r := wire.NewReader(msg)
			if c, ok := decodeChange(&r); ok {
				latest[c.Key] = c
			}
			return r.Err()
		})
		return err
	}}

	var entries []Entry
	var err error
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

func (s *subscription) push(e Event) error {
	e.Epoch = s.link.Epoch
	return s.queue.Push(e, e.size(), nil)
}

func (s *subscription) Begin() error {
	err := s.push(Event{Kind: Connected, Snapshot: s.mirror.snapshot()})
	s.begun = err == nil
	return err
}

func (s *subscription) Event(msg []byte) error {
	r := wire.NewReader(msg)
	c, ok := decodeChange(&r)
	if !ok {
		return r.Err()
	}
	if e, ok := s.mirror.apply(c); ok {
		return s.push(e)
	}
	return nil
}

func (s *subscription) Stall(stalled bool) error {
	if stalled {
		return s.push(Event{Kind: Stalled, Err: redial.Wrap(service, s.op, ipc.ErrStalled)})
	}
	return s.push(Event{Kind: Resumed})
}

func (s *subscription) End(cause error) {
	if s.begun {
		s.queue.Force(Event{Kind: Disconnected, Epoch: s.link.Epoch, Err: redial.Wrap(service, s.op, cause)}, 0)
	}
}
