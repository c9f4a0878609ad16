package cpg

import (
	"fmt"

	"github.com/go-corosync/corosync/internal/cpgwire"
)

// This file has the receiver's part for the events that this member has caused.

func (r *receiver) ownMessage(data []byte) error {
	return r.inflight.echo(shape{kind: wholeMessage, size: len(data)}, data, r.lost, func(sent *record) error {
		if sent != nil && sent.kept != nil {
			return r.deliverKept(sent.kept)
		}
		return r.deliver(r.self, data)
	})
}

// ownFragment needs no reassembly, since the whole message has been kept.
func (r *receiver) ownFragment(p cpgwire.Piece) error {
	if p.Part == cpgwire.First {
		r.gathered = 0
	}
	r.gathered += len(p.Data)
	return r.inflight.echo(shape{fragment, len(p.Data), uint64(p.Part)}, nil, r.lost, func(sent *record) error {
		if sent == nil || sent.kept == nil {
			return nil
		}
		if r.gathered != len(sent.kept.data) {
			return fmt.Errorf("corosync delivered %d bytes of this member's message of %d", r.gathered, len(sent.kept.data))
		}
		r.gathered = 0
		return r.deliverKept(sent.kept)
	})
}

func (r *receiver) ownMarker(number uint64) error {
	return r.inflight.echo(markerShape(number), nil, r.lost, func(sent *record) error {
		if sent == nil || r.resumeAt == 0 || number < r.resumeAt {
			return nil
		}
		r.stalled, r.resumeAt = false, 0
		return r.emit(Event{Kind: Resumed})
	})
}

func (r *receiver) deliverKept(b *buffer) error {
	if r.group.sendOnly {
		b.release()
		return nil
	}
	size := len(b.data)
	return r.counted(size, r.queue.Push(item{epoch: r.link.Epoch, from: r.self, kept: b}, size, nil))
}

// lost reports a dropped message. It does so even if the queue is full, which
// then ends the epoch.
func (r *receiver) lost(message []byte) error {
	r.group.stats.lost.Add(1)
	e := Event{Kind: Lost, Data: message, Err: wrap("send", errDropped)}
	err := r.emit(e)
	if err != nil {
		r.force(e)
	}
	return err
}
