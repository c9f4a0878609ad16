package cpg

import (
	"sync/atomic"
	"time"
)

// Stats holds a group's totals since Join, and its present queues.
type Stats struct {
	// MessagesSent and BytesSent count what the sends have accepted.
	MessagesSent, BytesSent uint64
	// MessagesReceived and BytesReceived count the messages put into the
	// stream, this member's own too.
	MessagesReceived, BytesReceived uint64
	// Lost and Unconfirmed count the accepted messages that did not come back.
	Lost, Unconfirmed uint64
	// Reconnects counts the epochs after the first, and Stalls the stalls.
	Reconnects, Stalls uint64
	// FlowControlTime is how long the daemon has held back sends.
	FlowControlTime time.Duration

	// QueuedEvents are waiting to be taken. QueuedBytes is what they count
	// toward [ipc.Config.MaxQueueBytes].
	QueuedEvents, QueuedBytes int
	// PendingBytes is what was sent and not yet seen back, with overhead.
	// Sends wait while it is above 1 MiB, or 64 KiB with a corosync that was built
	// for a small memory footprint.
	PendingBytes int
}

type counters struct {
	messagesSent, bytesSent         atomic.Uint64
	messagesReceived, bytesReceived atomic.Uint64
	lost, unconfirmed, stalls       atomic.Uint64
	flowControl                     atomic.Int64
}

func (c *counters) sent(messages, bytes int) {
	c.messagesSent.Add(uint64(messages))
	c.bytesSent.Add(uint64(bytes))
}

func (c *counters) received(bytes int) {
	c.messagesReceived.Add(1)
	c.bytesReceived.Add(uint64(bytes))
}

func (c *counters) heldSince(start time.Time) { c.flowControl.Add(int64(time.Since(start))) }

// Stats returns the group's statistics. It works after Close too.
func (g *Group) Stats() Stats {
	c, s := &g.stats, g.latest.Load()
	if s == nil {
		return Stats{}
	}
	stats := Stats{
		MessagesSent:     c.messagesSent.Load(),
		BytesSent:        c.bytesSent.Load(),
		MessagesReceived: c.messagesReceived.Load(),
		BytesReceived:    c.bytesReceived.Load(),
		Lost:             c.lost.Load(),
		Unconfirmed:      c.unconfirmed.Load(),
		Reconnects:       uint64(s.Epoch() - 1),
		Stalls:           c.stalls.Load(),
		FlowControlTime:  time.Duration(c.flowControl.Load()),
		PendingBytes:     s.inflight.bytes(),
	}
	stats.QueuedEvents, stats.QueuedBytes = g.stream.Queue.Len()
	return stats
}
