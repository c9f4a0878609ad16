package cpg

import (
	"time"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// markerAfter is how long the inflight may stand still before a marker is sent.
// Only a later echo can show that the newest messages were dropped.
const markerAfter = 100 * time.Millisecond

type markerState struct {
	sent, echoed uint64 // the numbers of the latest
	wanted       bool   // whatever the inflight holds
	awake        bool   // markerLoop is awake
}

// wakeMarkerLoop is cheap enough for every send. The caller holds mu.
func (s *Session) wakeMarkerLoop() {
	if !s.markers.awake {
		s.markers.awake = true
		wait.Signal(s.markerWake)
	}
}

// wantMarker asks for a new marker, and returns the lowest number that it can
// have. The caller holds mu.
func (s *Session) wantMarker() uint64 {
	s.markers.wanted = true
	s.wakeMarkerLoop()
	return s.markers.sent + 1
}

// markerLoop sends the markers of the epoch. It sleeps while nothing is on its way.
func (s *Session) markerLoop() {
	ctx := s.link.Context()
	tick := time.NewTimer(markerAfter)
	defer tick.Stop()
	var seen uint64 // how far the inflight had got at the last look
	for awake := false; ; {
		next := tick.C
		if !awake {
			next = nil
		}
		waited := false
		select {
		case <-ctx.Done():
			return
		case <-s.markerWake:
		case <-next:
			waited = true
		}

		s.mu.Lock()
		pending := s.inflight.records.Len() > 0
		stuck := waited && pending && s.inflight.removed == seen && s.markers.echoed == s.markers.sent
		due := stuck || s.markers.wanted
		// Stay awake through a pause in the traffic, which spares the next send a markerWake.
		awake = pending || due || s.inflight.removed != seen
		s.markers.awake, seen = awake, s.inflight.removed
		s.mu.Unlock()
		if due {
			s.sendMarker()
		}
		tick.Reset(markerAfter)
	}
}

// sendMarker waits for as long as the epoch lasts. It cannot split a large
// message, whose sender holds writeLock.
func (s *Session) sendMarker() {
	ctx := s.link.Context()
	select {
	case <-s.writeLock:
		defer s.writeLock.Release()
	case <-ctx.Done():
		return
	}
	s.mu.Lock()
	s.markers.sent++
	s.markers.wanted = false
	head, body := cpgwire.Marker(s.markers.sent)
	s.inflight.add(record{shape: markerShape(s.markers.sent)})
	s.mu.Unlock()
	// The daemon refuses markers only after a leave.
	if err := s.callForNewest(ctx, head, body); err != nil && !s.group.leaving.Load() {
		s.link.End(errs.Reason(err))
	}
}
