package soak

import (
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// An outcome is what a sender was told about its message.
type outcome struct {
	back, lost, pending int // how often its stream said so
	// nowhere is set if the sender was told that no member has the message.
	nowhere bool
	// The message belongs to one of the epochs from first to last.
	first, last ipc.Epoch
}

func (k *checker) checkAccounting() map[ID]*outcome {
	outcomes := make(map[ID]*outcome, len(k.Sends))
	for id, s := range k.Sends {
		outcomes[id] = &outcome{nowhere: s.Result == NotSent, first: s.First, last: s.Last}
	}
	for _, c := range k.Clients {
		k.readOutcomes(c, outcomes)
	}
	for id, s := range k.Sends {
		f := outcomes[id]
		ends := f.back + f.lost + f.pending
		var ok bool
		switch {
		case s.Result == NotSent: // SendConfirmed says so also of a message that is Lost
			ok = ends == 0 || s.Waited && ends == 1 && f.lost == 1
		case s.Client.SendOnly: // it has no stream, so checkSenders looks for its gaps
			ok = s.Result != Confirmed || !f.nowhere
		case s.Result == Confirmed:
			ok = ends == 1 && f.back == 1
		default:
			ok = ends == 1
		}
		if !ok {
			k.fail(Accounting, "%v of %v was %s, and is delivered back %d times, Lost %d times and Unconfirmed %d times",
				id, s.Client, s.Result, f.back, f.lost, f.pending)
		}
	}
	for _, c := range k.Clients {
		for _, e := range c.Events {
			if e.Kind == cpg.Message && outcomes[e.ID].nowhere {
				k.fail(Accounting, "%v got %v, whose sender was told that nobody has it", c, e.ID)
			}
		}
	}
	return outcomes
}

func (k *checker) readOutcomes(c *Client, outcomes map[ID]*outcome) {
	endsIn := func(id ID, epoch ipc.Epoch) *outcome {
		f := outcomes[id]
		if epoch < f.first || epoch > f.last {
			k.fail(NoResend, "%v of %v belongs to the epochs %d to %d, and turns up in %d", id, c, f.first, f.last, epoch)
		} else {
			f.first, f.last = epoch, epoch
		}
		return f
	}
	for _, e := range c.Events {
		switch {
		case e.Kind == cpg.Message && k.Sends[e.ID].Client == c:
			endsIn(e.ID, e.Epoch).back++
		case e.Kind == cpg.Lost:
			f := endsIn(e.ID, e.Epoch)
			f.lost, f.nowhere = f.lost+1, true
		}
		for _, id := range e.Pending {
			endsIn(id, e.Epoch).pending++
		}
	}
	for _, id := range c.Lost {
		outcomes[id].nowhere = true
		if !c.SendOnly && outcomes[id].lost == 0 {
			k.fail(Accounting, "a LossError of %v has %v as Lost, and the stream has not", c, id)
		}
	}
	for _, id := range c.Unconfirmed {
		if !c.SendOnly && outcomes[id].pending == 0 || k.Sends[id].Result == Confirmed {
			k.fail(Accounting, "a LossError of %v has %v as Unconfirmed, which it is not", c, id)
		}
	}
}

// memberships returns the messages that a client got, in one list for each time that
// it and a member were in the group together.
func memberships(c *Client) (memberships [][]ID) {
	current := map[cpg.Member]int{}
	for _, e := range c.Events {
		if e.Kind == cpg.Connected {
			clear(current)
		}
		for _, gone := range e.Left {
			delete(current, gone.Member)
		}
		if e.Kind == cpg.Message {
			if _, ok := current[e.From]; !ok {
				current[e.From], memberships = len(memberships), append(memberships, nil)
			}
			memberships[current[e.From]] = append(memberships[current[e.From]], e.ID)
		}
	}
	return memberships
}

func (k *checker) checkSenders(c *Client, outcomes map[ID]*outcome) {
	latest := map[uint32]ID{}
	for _, membership := range memberships(c) {
		received := map[uint32]bool{}
		for _, id := range membership {
			before := latest[id.Sender]
			if id.Seq < before.Seq {
				k.fail(SenderOrder, "%v got %v after %v", c, id, before)
				continue
			}
			for between := (ID{id.Sender, before.Seq + 1}); received[id.Sender] && between.Seq < id.Seq; between.Seq++ {
				if !outcomes[between].nowhere {
					k.fail(SenderOrder, "%v got %v and %v, but not %v between them", c, before, id, between)
					break
				}
			}
			latest[id.Sender], received[id.Sender] = id, true
		}
	}
}

// checkEpochs looks at resending from the receiver's side: the end of an epoch is
// the end of a membership, so one membership cannot hold messages of two epochs.
func (k *checker) checkEpochs(c *Client, outcomes map[ID]*outcome) {
	for _, membership := range memberships(c) {
		early, late := membership[0], membership[0]
		for _, id := range membership {
			if outcomes[id].last < outcomes[early].last {
				early = id
			}
			if outcomes[id].first > outcomes[late].first {
				late = id
			}
			if k.Sends[id].Client != k.Sends[membership[0]].Client {
				k.fail(NoResend, "%v got %v and %v of two clients within one membership", c, membership[0], id)
				break
			}
		}
		if outcomes[early].last < outcomes[late].first {
			k.fail(NoResend, "%v got %v of epoch %d and %v of epoch %d within one membership",
				c, early, outcomes[early].last, late, outcomes[late].first)
		}
	}
}
