package cpg

import (
	"time"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// Only a later echo can show that the newest messages were dropped. So a marker is
// sent when no echo has come for markerAfter. It can be dropped too, and is then
// repeated, with a pause that doubles up to maxMarkerPause.
const (
	markerAfter    = 100 * time.Millisecond
	maxMarkerPause = time.Second
)

type markerState struct {
	sent    uint64 // the number of the latest marker
	wanted  bool   // One is due, whatever is in flight.
	awake   bool   // markerLoop has its timer running.
	removed uint64 // how many records had been removed at its last look
}

// wantMarker asks for a new marker, and returns the lowest number that it can have.
func (f *inflight) wantMarker() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.markers.wanted = true
	wait.Signal(f.markerWake)
	return f.markers.sent + 1
}

// addMarker adds a marker that is about to be sent, and returns its number.
func (f *inflight) addMarker() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.markers.sent++
	f.markers.wanted = false
	f.added(f.queue.add(record{shape: markerShape(f.markers.sent)}), false)
	return f.markers.sent
}

// checkProgress reports whether a marker is due, and whether to look again.
func (f *inflight) checkProgress(waited bool) (due, again bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := &f.markers
	pending, moved := f.queue.records.Len() > 0, f.queue.removed != m.removed
	due = m.wanted || waited && pending && !moved
	// Staying awake through a short gap in the traffic spares the next send a wake-up.
	m.awake, m.removed = due || pending || moved, f.queue.removed
	return due, m.awake
}

// markerLoop sends the markers of the epoch. It sleeps while nothing is in flight.
func (s *Session) markerLoop() {
	timer := time.NewTimer(markerAfter)
	defer timer.Stop()
	for pause := markerAfter; ; {
		waited := false
		select {
		case <-s.link.Context().Done():
			return
		case <-s.inflight.markerWake:
		case <-timer.C:
			waited = true
		}
		switch due, again := s.inflight.checkProgress(waited); {
		case due:
			s.sendMarker()
			timer.Reset(pause)
			pause = min(2*pause, maxMarkerPause)
		case again:
			pause = markerAfter
			timer.Reset(pause)
		}
	}
}

// sendMarker waits for as long as the epoch lasts. It cannot split a fragmented
// message, because the sender of that holds writeLock.
func (s *Session) sendMarker() {
	ctx := s.link.Context()
	select {
	case <-s.writeLock:
		defer s.writeLock.Release()
	case <-ctx.Done():
		return
	}
	head, body := cpgwire.Marker(s.inflight.addMarker())
	// The daemon refuses markers only after a leave.
	if err := s.callForNewest(ctx, head, body); err != nil && !s.group.leaving.Load() {
		s.link.End(errs.Reason(err))
	}
}
