package core

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/ipc"
)

// This file decides what the directory must hold.

const (
	// tokenReserve is how far the high-water mark is set above the tokens in use. It is written
	// again when half of that is used up, so only the first grants of a view wait for it. It is
	// a second of the clock, which a member that finds it after a crash waits for.
	tokenReserve = 1 << tickBits
	// trimEvery is how often idle members are taken out of the record, and a write that
	// has failed is tried again.
	trimEvery = 2 * time.Second
)

// Saved is the content of the directory, which outlives the process.
type Saved struct {
	// ID tells this directory from all others. It is 0 in a new one.
	ID uint64
	// Mark is the high-water mark: no token that this member has handed out is higher.
	Mark uint64
	// Longest allows for each member that was seen, but has no fence.
	Longest Terms
	Record
	// Due is the part of the record that outlasts a boot: the due fences of other nodes.
	Due Record
}

// A Record names the members that may hold locks, or are yet to be fenced.
type Record struct {
	Lineage uint64
	// Holders are sorted, and never changed in place.
	Holders []Holder
}

// Equal reports whether two records say the same.
func (r Record) Equal(o Record) bool {
	return slices.Equal(r.Holders, o.Holders) && (r.Lineage == o.Lineage || len(r.Holders) == 0)
}

// A Holder is an entry of a Record.
type Holder struct {
	Node                 ipc.NodeID
	Process, Incarnation uint64
	Terms
	// Own is set for the member that has written the record.
	Own      bool
	FenceDue bool
}

type disk struct {
	found   Saved // at the start; the first quorate view takes over its record
	wanted  Saved
	due     bool // wanted has changed since the last write began
	writing bool
	err     error
	trimAt  time.Duration

	// These are on the disk, and the write under way does not take them away.
	mark     uint64
	recorded bool // The record names this member.

	quorateAtClose bool
}

// noteHolder is called for each grant to any member.
func (c *Core) noteHolder(owner int) {
	if c.cfg.Dir != nil && c.view.Quorate {
		c.reserveTokens()
		if !c.owners[owner].active {
			c.owners[owner].active = true
			c.updateRecord()
		}
	}
}

// noteTerms remembers a member's terms for a view without memory, since that member may
// take locks while this one is away.
func (c *Core) noteTerms(t Terms) {
	t.Fence = false
	if d := &c.disk; d.wanted.Longest.merge(t) != d.wanted.Longest {
		d.wanted.Longest, d.due = d.wanted.Longest.merge(t), true
	}
}

func (c *Core) reserveTokens() {
	if _, token := c.table.Tokens(); c.cfg.Dir != nil && c.view.Quorate && token+tokenReserve/2 > c.disk.wanted.Mark {
		c.disk.wanted.Mark, c.disk.due = token+tokenReserve, true
	}
}

func (c *Core) updateRecord() {
	d := &c.disk
	if c.cfg.Dir == nil || c.memory.lineage == 0 { // No quorate view has taken over what was found.
		return
	}
	r := Record{Lineage: c.memory.lineage}
	for _, s := range c.memory.suspects {
		// The next member with this directory speaks for all that have had it.
		if s.is(fenceDue) || (s.is(busy) || s.Dir == d.wanted.ID) && s.mayHold() && s.process != c.cfg.Process {
			r.Holders = append(r.Holders, Holder{s.Node, s.process, s.Incarnation, s.Terms, s.Node == c.self.Node && s.is(hungUp), s.is(fenceDue)})
		}
	}
	own := c.callers.held > 0 && !c.callers.promised
	for i, o := range c.owners {
		switch p := c.lease.peers[o.Incarnation]; {
		case !o.active && c.table.Holding(i) == 0, !slices.Contains(c.memory.members, o.Member):
		case i == c.index:
			own = own || c.closed == nil
		case p != nil:
			r.Holders = append(r.Holders, Holder{Node: o.Node, Process: p.process, Incarnation: o.Incarnation, Terms: p.Terms})
		}
	}
	if own {
		r.Holders = append(r.Holders, Holder{Node: c.self.Node, Process: c.cfg.Process, Incarnation: c.self.Incarnation, Terms: c.announcedTerms(), Own: true})
	}
	slices.SortStableFunc(r.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Incarnation, b.Incarnation))
	})
	if !r.Equal(d.wanted.Record) {
		d.wanted.Record, d.due = r, true
		d.wanted.Due = Record{r.Lineage, slices.DeleteFunc(slices.Clone(r.Holders), func(h Holder) bool { return !h.FenceDue || h.Node == c.self.Node })}
	}
}

func (c *Core) namesSelf(r Record) bool {
	return slices.ContainsFunc(r.Holders, func(h Holder) bool { return h.Process == c.cfg.Process && h.Own })
}

// isOnDisk reports whether the directory has the record and the mark that a grant to this
// member needs.
func (c *Core) isOnDisk(claim *table.Claim) bool {
	d := &c.disk
	if c.cfg.Dir == nil || d.recorded && claim.Token <= d.mark {
		return true
	}
	d.due = d.due || !d.writing
	return false
}

func (c *Core) writeDir() {
	d := &c.disk
	if c.cfg.Dir == nil || c.closed != nil {
		return
	}
	if c.now >= d.trimAt {
		d.trimAt, d.due = c.now+trimEvery, d.due || d.err != nil
		c.updateRecord()
		for i := range c.owners {
			c.owners[i].active = c.table.Holding(i) > 0
		}
	}
	if d.due && !d.writing {
		wanted := d.wanted
		d.due, d.writing, d.recorded, c.out.Write = false, true, d.recorded && c.namesSelf(wanted.Record), &wanted
	}
}

// Written takes the outcome of a write. If it has failed, so do the requests that have
// waited for it.
func (c *Core) Written(s *Saved, err error) {
	d := &c.disk
	d.writing = false
	if err != nil {
		if d.err == nil {
			c.log(slog.LevelError, "cannot write to the directory, so requests fail until that works again", slog.Any("cause", err))
		}
		d.err, d.recorded = fmt.Errorf("cannot write to the directory: %w", err), false
		c.failDelayed(d.err)
		return
	}
	if d.err != nil {
		c.log(slog.LevelInfo, "the directory can be written again")
	}
	d.err, d.mark, d.recorded = nil, s.Mark, c.namesSelf(s.Record)
	c.retryDelayed()
}

// LastWrite returns what the directory must hold after Close and the last event. Its mark
// is lowered to the last token, since no further one will be handed out.
func (c *Core) LastWrite() *Saved {
	c.updateRecord()
	s := c.disk.wanted
	_, token := c.table.Tokens()
	s.Mark = min(s.Mark, max(c.disk.found.Mark, token))
	return &s
}
