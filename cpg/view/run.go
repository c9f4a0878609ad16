package view

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the goroutines and timers around the machine. They give it its inputs
// and send its packets, and never wait for the program.

func (g *Group) connect(s *cpg.Session) {
	g.session, g.producer.epoch = s, s.Context()
	g.machine.connect(s.Epoch(), Member{g.group.Self(), rand.Uint64()})
}

// readGroup feeds the machine the group's events, until the group has ended.
func (g *Group) readGroup() {
	var e cpg.Event
	for {
		// An epoch's last events follow the end of g.ctx.
		if err := g.group.NextInto(context.Background(), &e); err != nil {
			g.stop(err)
			g.consumer.queue.End(context.Cause(g.ctx))
			g.flushLog()
			return
		}
		g.mu.Lock()
		switch {
		case e.Kind == cpg.Disconnected:
			g.machine.disconnect(e.Err)
		case e.Kind != cpg.Connected:
			g.machine.observe(&e)
		case e.Session != g.session:
			g.connect(e.Session)
		}
		g.afterInput()
		g.mu.Unlock()
		if e.Kind == cpg.Disconnected {
			_ = g.group.Flush(g.ctx) // This frees cpg's copies of the unconfirmed packets.
			g.pauseBeforeRejoin(e.Err)
			g.consumer.queue.AwaitDemand(g.group.Done()) // The next call of NextInto joins again.
		}
	}
}

// pauseBeforeRejoin waits, or ends the group, if its epochs keep ending for a cause that
// joining again does not cure.
func (g *Group) pauseBeforeRejoin(cause error) {
	var op *ipc.OpError
	if errors.As(cause, &op) {
		cause = op.Err
	}
	g.mu.Lock()
	pause, err := g.rejoin.ended(time.Now(), cause)
	g.mu.Unlock()
	switch {
	case err != nil:
		g.stop(err)
	case pause > 0:
		g.log.Warn("pausing before the next join", "pause", pause, "cause", cause)
		select {
		case <-time.After(pause):
		case <-g.group.Done():
		}
	}
}

// readQuorum feeds the machine the node's quorum states.
func (g *Group) readQuorum() {
	for {
		s, err := g.watcher.Next(g.ctx)
		if g.ctx.Err() != nil {
			return
		}
		g.mu.Lock()
		if err != nil {
			g.session.End(errors.Unwrap(err))
			g.mu.Unlock()
			g.stop(err)
			return
		}
		g.machine.observeQuorum(s)
		g.afterInput()
		g.mu.Unlock()
	}
}

// writePackets sends the machine's packets.
func (g *Group) writePackets() {
	var packet []byte
	for g.ctx.Err() == nil {
		g.mu.Lock()
		packet = g.machine.write(packet[:0])
		session := g.session
		g.idle = len(packet) == 0
		g.mu.Unlock()
		if len(packet) == 0 {
			select {
			case <-g.work:
			case <-g.ctx.Done():
			}
		} else if err := session.Send(g.ctx, packet); err != nil && g.ctx.Err() == nil && !errors.Is(err, ipc.ErrClosed) {
			session.End(err) // Most likely it has ended already.
		}
	}
}

// wake wakes writePackets if a packet is due. The caller holds mu.
func (g *Group) wake() {
	if g.idle && g.machine.due() != 0 {
		g.idle = false
		wait.Signal(g.work)
	}
}

// afterInput follows each input to the machine, and wakes whoever is concerned.
// The caller holds mu.
func (g *Group) afterInput() {
	m := &g.machine
	switch {
	case m.tooOld == nil:
		g.reportedTooOld = nil
	case m.changing() && !slices.Equal(m.tooOld, g.reportedTooOld):
		g.reportedTooOld = m.tooOld
		g.reportOverdue() // Waiting does not cure this, so it is reported at once.
	}
	if m.failure != nil {
		g.session.End(m.failure)
	}
	g.wake()
	// Waking a sender only at half lets it add many messages at once.
	if g.waiting > 0 && (m.outbox.bytes <= window/2 || m.round.phase != running || !m.live()) {
		wait.Signal(g.room)
	}
	if g.progress != nil {
		close(g.progress)
		g.progress = nil
	}
	if m.installed != g.lastView {
		g.viewChanged(m.installed)
	}
	g.runTicker(&g.overdue, m.changing())
	g.runTicker(&g.tick, m.changing())
	g.runTicker(&g.probe, m.changing() && g.probe.interval > 0)
}

// viewChanged takes a newly installed view, or nil at the end of an epoch. The caller holds mu.
func (g *Group) viewChanged(v *View) {
	if v != nil {
		g.rejoin.installed(time.Now())
		g.logView(v)
	}
	g.lastView, g.loggedOverdue = v, false
}

// A ticker is an input that the machine gets at an interval.
type ticker struct {
	interval time.Duration
	input    func()
	timer    *time.Timer
}

// runTicker starts or stops a ticker. The caller holds mu.
func (g *Group) runTicker(t *ticker, running bool) {
	switch {
	case !running && t.timer != nil:
		t.timer.Stop()
		t.timer = nil
	case running && t.timer == nil:
		var timer *time.Timer
		timer = time.AfterFunc(t.interval, func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			if t.timer == timer { // Otherwise it was stopped too late.
				t.timer = nil
				t.input()
				g.afterInput()
			}
		})
		t.timer = timer
	}
}
