package liveness

import (
	"errors"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
)

// A program that was not running cannot know whether the daemon was, as the whole
// machine may have been paused. So these count as stalls, but blame nobody.
var (
	errPaused = errs.Mark(errors.New("this program was not running for a while, and cannot tell yet whether corosync was"), errs.ErrStalled)
	errSlow   = errs.Mark(errors.New("connecting took so long that corosync or this program cannot have been running all the time"), errs.ErrStalled)
)

// A silence measures how long the daemon has not answered, and whether this
// program was running meanwhile. It is a plain value, without a clock.
type silence struct {
	timeout  time.Duration
	answered time.Time // the daemon's latest answer
	checked  time.Time // the latest call of check
	resumed  time.Time // the end of this program's latest pause
}

// check returns why the daemon counts as stalled, or nil. It must be called again
// after the returned time, since it takes a longer gap for a pause of the program.
func (s *silence) check(now time.Time) (again time.Duration, cause error) {
	step := s.timeout / 2
	if now.Sub(s.checked) > step*3/2 {
		s.resumed = now
	}
	s.checked = now
	switch left := s.timeout - now.Sub(s.answered); {
	case left > 0:
		return min(step, left), nil
	case s.resumed.After(s.answered) && now.Sub(s.resumed) < step:
		return step, errPaused
	}
	return step, errs.ErrStalled
}
