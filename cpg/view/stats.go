package view

import "time"

// Stats holds a group's totals since Join, and its present queues. They count the
// program's messages, and not the packets that carry them.
type Stats struct {
	// MessagesSent and BytesSent count what the sends have accepted.
	MessagesSent, BytesSent uint64
	// MessagesReceived and BytesReceived count the messages put into the
	// stream, this member's own too.
	MessagesReceived, BytesReceived uint64
	// Lost and Unconfirmed count the accepted messages that did not come back.
	Lost, Unconfirmed uint64
	// Views counts the views that were installed.
	Views uint64
	// Reconnects counts the epochs after the first, and Stalls the stalls.
	Reconnects, Stalls uint64
	// FlowControlTime is how long the daemon has held back packets.
	FlowControlTime time.Duration

	// QueuedEvents are waiting to be taken. QueuedBytes is what they count
	// toward [ipc.Config.MaxQueueBytes].
	QueuedEvents, QueuedBytes int
	// PendingBytes is what was sent and not yet seen back, with overhead.
	// Sends wait while it is above 1 MiB.
	PendingBytes int
}

// Stats returns the group's statistics. It works after Close too.
func (g *Group) Stats() Stats {
	if g.group == nil {
		return Stats{}
	}
	below := g.group.Stats()
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.producer.stats
	s.Reconnects, s.Stalls, s.FlowControlTime = below.Reconnects, below.Stalls, below.FlowControlTime
	s.PendingBytes = g.machine.outbox.bytes
	g.consumer.mu.Lock()
	defer g.consumer.mu.Unlock()
	s.QueuedEvents -= g.consumer.taken
	_, s.QueuedBytes = g.consumer.queue.Len()
	return s
}
