package core

import (
	"bytes"
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/go-corosync/corosync/internal/varint"
)

// reads has the barriers. One question to the leader is under way at a time, for all
// barriers that had begun when it was asked.
type reads struct {
	waiting, asked, confirmed []*Call
	attempt                   attempt
	// question is new for each try, so that a late answer to an earlier one is not taken.
	question  []byte
	questions uint64
}

func (c *Core) sendRead() bool {
	r := &c.calls.reads
	if len(r.asked) > 0 && !c.due(r.attempt) {
		return false
	}
	r.asked, r.waiting = slices.DeleteFunc(append(r.asked, r.waiting...), isFinished), nil
	if len(r.asked) == 0 {
		return false
	}
	r.questions++
	r.question = varint.AppendUints(nil, c.session.Nonce, r.questions)
	r.attempt = attempt{term: c.log.state.Term, ticks: ElectionTicks}
	c.raft.ReadIndex(r.question)
	return true
}

func (c *Core) readConfirmed(read raft.ReadState) {
	r := &c.calls.reads
	if !bytes.Equal(read.RequestCtx, r.question) {
		return
	}
	for _, call := range r.asked {
		call.index = read.Index
	}
	r.confirmed, r.asked = append(r.confirmed, r.asked...), nil
	c.finishReads()
}

func (c *Core) finishReads() {
	if c.dispute() != nil {
		return
	}
	c.calls.reads.confirmed = slices.DeleteFunc(c.calls.reads.confirmed, func(call *Call) bool {
		if call.index <= c.log.applied {
			c.finish(call, nil, nil)
		}
		return call.finished
	})
}
