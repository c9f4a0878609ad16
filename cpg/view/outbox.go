package view

import (
	"bytes"
	"sync"

	"github.com/go-corosync/corosync/internal/fifo"
)

const (
	// window bounds the bytes of messages that were accepted and have not come back.
	window = 1 << 20

	// eagerParcels is how many parcels may be on their way before one that has
	// room is held back until the next echo. So a lone message never waits, and
	// a flood is packed without a timer.
	eagerParcels = 4
)

// A parcel is the body of a pack, or one message that fits no pack.
type parcel struct {
	data  []byte
	large bool
}

var spareParcels = sync.Pool{New: func() any { return new(parcel) }}

// messages appends the parcel's messages, which share its memory, to list.
func (p *parcel) messages(list [][]byte) [][]byte {
	if p.large {
		return append(list, p.data)
	}
	for message, rest, ok := unpack(p.data); ok; message, rest, ok = unpack(rest) {
		list = append(list, message)
	}
	return list
}

// An outbox holds a member's messages of one view until they have come back.
type outbox struct {
	flying  fifo.Queue[*parcel] // written in full, so that members may have them
	waiting fifo.Queue[*parcel]
	open    *parcel // the last that waits, if more can go into it
	written int     // of the first that waits, if that is large
	bytes   int
	removed uint64 // the bytes that have left it so far
}

func (o *outbox) empty() bool { return o.bytes == 0 }
func (o *outbox) full() bool  { return o.bytes >= window }

// add copies a message into the outbox.
func (o *outbox) add(message []byte) {
	if len(message) > maxLoad-maxPrefix {
		o.waiting.Push(&parcel{bytes.Clone(message), true})
		o.open, o.bytes = nil, o.bytes+len(message)
		return
	}
	if o.open == nil || len(o.open.data)+len(message) > maxLoad-maxPrefix {
		o.open = spareParcels.Get().(*parcel)
		o.waiting.Push(o.open)
	}
	before := len(o.open.data)
	o.open.data = pack(o.open.data, message)
	o.bytes += len(o.open.data) - before
}

// ready reports whether write should be called.
func (o *outbox) ready() bool {
	return o.waiting.Len() > 0 && (o.flying.Len() < eagerParcels || o.waiting.Len() > 1 || o.open == nil)
}

// write appends the next packet, whose header lacks only the kind.
func (o *outbox) write(b []byte, header packet) []byte {
	p := *o.waiting.Front()
	if p.large {
		header.kind = piecePacket
		if b, o.written = appendPiece(header.appendHeader(b), p.data, o.written); o.written < len(p.data) {
			return b
		}
	} else {
		header.kind = packPacket
		b = append(header.appendHeader(b), p.data...)
	}
	if p == o.open {
		o.open = nil
	}
	o.written = 0
	o.flying.Push(o.waiting.Pop())
	return b
}

// confirm removes the oldest parcel, which has been delivered.
func (o *outbox) confirm() {
	if o.flying.Len() == 0 {
		return // another process on this node is sending under our pid
	}
	p := o.flying.Pop()
	o.bytes -= len(p.data)
	o.removed += uint64(len(p.data))
	if !p.large {
		p.data = p.data[:0]
		spareParcels.Put(p)
	}
}

// clear empties the outbox, and returns what it held, oldest first.
func (o *outbox) clear() (flying, waiting []*parcel) {
	for o.flying.Len() > 0 {
		flying = append(flying, o.flying.Pop())
	}
	for o.waiting.Len() > 0 {
		waiting = append(waiting, o.waiting.Pop())
	}
	o.removed += uint64(o.bytes)
	o.open, o.written, o.bytes = nil, 0, 0
	return flying, waiting
}
