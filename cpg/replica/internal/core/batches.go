package core

import (
	"bytes"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

const (
	// fullCalls is how many calls make a batch full, however short their commands are.
	fullCalls = 256
	// maxUncommitted and maxUnanswered bound the full batches that are on their way, and
	// those that wait for a slow Machine.
	maxUncommitted, maxUnanswered = 2, 16
)

// A batch is sent until it is committed, or until all its calls are cancelled.
type batch struct {
	number  uint64
	data    []byte
	calls   []*Call
	attempt attempt
	// appended is true if the last attempt went into this replica's own log, where
	// only a new term can lose it.
	appended, committed bool
}

func (c *Core) sendBatches() (proposed bool) {
	k := &c.calls
	k.batches = slices.DeleteFunc(k.batches, func(b *batch) bool {
		return !slices.ContainsFunc(b.calls, func(call *Call) bool { return !call.finished })
	})
	uncommitted := 0
	for _, b := range k.batches {
		if !b.committed {
			// A very long one goes alone. Those of all replicas must fit in the leader's window
			// together, or each follower gets copies of its own.
			uncommitted += 1 + len(b.data)/(512<<10)
			proposed = c.due(b.attempt) && c.propose(b) || proposed
		}
	}
	if c.mayBatch(uncommitted) {
		if b := c.newBatch(); b != nil {
			c.propose(b)
			return true
		}
	}
	return proposed
}

// mayBatch reports whether the queued calls should go now. A batch's messages and syncs
// cost far more than its commands, so one that is not full waits for those before it.
func (c *Core) mayBatch(uncommitted int) bool {
	k := &c.calls
	switch {
	case uncommitted >= maxUncommitted, len(k.batches) >= maxUnanswered, c.backlogged():
		return false
	case len(k.batches) == 0 && !k.gathering, len(k.queued) >= fullCalls:
		return true
	}
	var size int64
	for _, call := range k.queued {
		size += int64(len(call.Command))
	}
	return size >= c.cfg.Limits.Batch
}

// Gathered tells that the callers whom Applied has answered have had the time to call
// again. It must follow each task that has Answers.
func (c *Core) Gathered() { c.calls.gathering = false }

func (c *Core) newBatch() *batch {
	k := &c.calls
	var (
		calls    []*Call
		commands [][]byte
		size     int64
	)
	for ; len(k.queued) > 0 && size < c.cfg.Limits.Batch; k.queued = k.queued[1:] {
		call := k.queued[0]
		k.queued[0] = nil
		if call.finished {
			continue
		}
		calls = append(calls, call)
		if call.Kind == Apply {
			// Even if Raft refuses the batch now, the command goes with it when it is tried again.
			call.sent = true
			commands, size = append(commands, call.Command), size+int64(len(call.Command))+3
		}
	}
	if len(calls) == 0 {
		return nil
	}
	k.lastBatch++
	b := &batch{number: k.lastBatch, calls: calls}
	k.batches = append(k.batches, b)
	b.data = format.Batch{Session: c.session, Number: b.number, Lowest: k.batches[0].number, Commands: commands}.Append(make([]byte, 0, size+64))
	return b
}

// propose tries to send a batch, and reports whether Raft has taken it.
func (c *Core) propose(b *batch) bool {
	if b.attempt.term != 0 {
		c.stats.Resends++
	}
	b.attempt, b.appended = attempt{term: c.log.state.Term, ticks: 1}, false
	if c.raft.Propose(b.data) != nil {
		return false
	}
	// On a slow link, a long batch and those before it take their time, and a copy would add to that.
	b.attempt.ticks, b.appended = ElectionTicks*(1+len(b.data)/(128<<10)), c.leading()
	return true
}

func (c *Core) findBatch(number uint64) int {
	return slices.IndexFunc(c.calls.batches, func(b *batch) bool { return b.number == number })
}

func (c *Core) batchCommitted(data []byte) {
	if header := format.ReadBatchHeader(&varint.Decoder{Rest: data}); header.Session == c.session {
		if i := c.findBatch(header.Number); i >= 0 {
			c.calls.batches[i].committed = true
		}
	}
}

// answer finishes the calls that have waited for the Applier.
func (c *Core) answer(answers []format.Answer) {
	for _, a := range answers {
		c.calls.gathering = true
		i := c.findBatch(a.Number)
		if i < 0 {
			continue
		}
		for _, call := range c.calls.batches[i].calls {
			if call.Kind == Apply {
				c.finish(call, bytes.Clone(a.Results[0]), nil) // The session keeps the original.
				a.Results = a.Results[1:]
			} else if reached, err := c.outcome(call); reached || call.finished {
				c.finish(call, nil, err)
			} else {
				c.Start(call)
			}
		}
		c.calls.batches = slices.Delete(c.calls.batches, i, i+1)
	}
	c.finishReads()
}
