package cpg

import "github.com/go-corosync/corosync/internal/errs"

// echo accounts for an event that this member has caused, and calls deliver
// under mu to pass it on.
func (r *receiver) echo(echo shape, data []byte, deliver func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.tidy()
	before, ok := r.inflight.find(echo, data)
	var overflow error
	for range before {
		if message := r.removeLost(errs.NotSent(errDropped), true); message != nil {
			r.group.stats.lost.Add(1)
			e := Event{Kind: Lost, Data: message, Err: wrap("send", errs.NotSent(errDropped))}
			if err := r.emit(e); err != nil {
				overflow = err
				r.force(e)
			}
		}
	}
	if overflow != nil {
		return overflow
	}
	// What the stream refuses stays in the inflight, and ends as unconfirmed.
	if err := deliver(); err != nil || !ok {
		return err
	}
	_, o := r.inflight.remove(false)
	o.settle(nil)
	return nil
}

// removeLost removes the oldest record as not delivered back, and returns its
// message if it is one. The caller holds mu.
func (r *receiver) removeLost(why error, dropped bool) []byte {
	message, o := r.inflight.remove(true)
	// A Flush that this wakes must find the loss in the log.
	if message != nil && (o == nil || !o.claimed) {
		r.group.losses.add(loss{epoch: r.link.Epoch, message: message, dropped: dropped}, r.link.Config.MaxQueueBytes)
	}
	o.settle(why)
	return message
}

// End implements [redial.Handler].
func (r *receiver) End(cause error) {
	r.markerRunning.Wait()
	<-r.writeLock // so that no send is between the inflight and the daemon
	defer r.writeLock.Release()
	r.mu.Lock()
	defer r.mu.Unlock()
	e := Event{Kind: Disconnected, Err: wrap("connection", cause)}
	for r.inflight.records.Len() > 0 {
		if message := r.removeLost(errs.Unconfirmed(cause), false); message != nil {
			e.Unconfirmed = append(e.Unconfirmed, message)
		}
	}
	r.group.stats.unconfirmed.Add(uint64(len(e.Unconfirmed)))
	r.force(e)
}
