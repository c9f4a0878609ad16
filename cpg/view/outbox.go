package view

import (
	"bytes"
	"sync"

	"github.com/go-corosync/corosync/internal/fifo"
	"github.com/go-corosync/corosync/internal/varint"
)

const (
	// window bounds the bytes of messages that were accepted and have not come back.
	window = 1 << 20

	// eagerBatches is how many batches may be on their way before one that has
	// room is held back until the next echo. So a lone message never waits, and
	// a flood is packed without a timer.
	eagerBatches = 4
)

// A batch is the body of a pack, or one message that fits no pack.
type batch struct {
	data  []byte
	large bool
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

// messages appends the batch's messages, which share its memory, to list.
func (p *batch) messages(list [][]byte) [][]byte {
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
	inflight fifo.Queue[*batch] // written in full, so that members may have them
	waiting  fifo.Queue[*batch]
	open     *batch // the last waiting batch, if more can go into it
	written  int    // how much of the first waiting batch is written, if that is large
	bytes    int
	removed  uint64 // the bytes that have left it so far
}

func (o *outbox) empty() bool { return o.bytes == 0 }
func (o *outbox) full() bool  { return o.bytes >= window }

// add copies a message into the outbox.
func (o *outbox) add(message []byte) {
	if len(message) > maxPayload-maxPrefix {
		o.waiting.Push(&batch{bytes.Clone(message), true})
		o.open, o.bytes = nil, o.bytes+len(message)
		return
	}
	if o.open == nil || len(o.open.data)+len(message) > maxPayload-maxPrefix {
		o.open = batchPool.Get().(*batch)
		o.waiting.Push(o.open)
	}
	before := len(o.open.data)
	o.open.data = varint.AppendBytes(o.open.data, message)
	o.bytes += len(o.open.data) - before
}

// ready reports whether write should be called.
func (o *outbox) ready() bool {
	return o.waiting.Len() > 0 && (o.inflight.Len() < eagerBatches || o.waiting.Len() > 1 || o.open == nil)
}

// write appends the next packet, whose header lacks only the kind.
func (o *outbox) write(b []byte, header packet) []byte {
	p := *o.waiting.Front()
	if p.large {
		header.kind = piecePacket
		b, o.written = appendPiece(header.appendHeader(b), p.data, o.written)
		if o.written < len(p.data) {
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
	o.inflight.Push(o.waiting.Pop())
	return b
}

// confirm removes the oldest batch, which has been delivered.
func (o *outbox) confirm() {
	if o.inflight.Len() == 0 {
		return // another process on this node is sending under our pid
	}
	p := o.inflight.Pop()
	o.bytes -= len(p.data)
	o.removed += uint64(len(p.data))
	if !p.large {
		p.data = p.data[:0]
		batchPool.Put(p)
	}
}

// clear empties the outbox, and returns what it held, oldest first.
func (o *outbox) clear() (inflight, waiting []*batch) {
	for o.inflight.Len() > 0 {
		inflight = append(inflight, o.inflight.Pop())
	}
	for o.waiting.Len() > 0 {
		waiting = append(waiting, o.waiting.Pop())
	}
	o.removed += uint64(o.bytes)
	o.open, o.written, o.bytes = nil, 0, 0
	return inflight, waiting
}
