package liveness

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/errs"
)

const timeout = 2 * time.Second

// play runs a silence as the monitor does, for a daemon that answers every third
// of the timeout until daemonStops, and a program that does not run from pause to
// resume. It returns the first cause of a stall, and when that was found.
func play(daemonStops, pause, resume time.Duration) (time.Duration, error) {
	var start time.Time
	s := silence{timeout: timeout}
	for now, answer, check := time.Duration(0), timeout/3, timeout/2; now < 10*timeout; {
		now = check
		if answer < daemonStops {
			now = min(now, answer)
		}
		if now >= pause && now < resume {
			now = resume
		}
		again, cause := s.check(start.Add(now))
		if cause != nil {
			return now, cause
		}
		if answer <= now && answer < daemonStops {
			s.answered, answer = start.Add(now), now+timeout/3
			again, _ = s.check(start.Add(now))
		}
		check = now + again
	}
	return 0, nil
}

func TestASilenceIsBlamedOnWhoeverDidNotRun(t *testing.T) {
	const never = 100 * timeout
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		at := timeout + within(timeout)

		found, cause := play(at, never, never)
		require.Same(t, errs.ErrStalled, cause, "seed %d", seed)
		require.LessOrEqual(t, found, at+timeout, "seed %d", seed)
		require.GreaterOrEqual(t, found, at+timeout*2/3, "seed %d", seed)

		_, cause = play(never, at, at+timeout+within(3*timeout))
		require.Same(t, errPaused, cause, "seed %d", seed)

		// A pause of about the timeout may count as a stall, but never as the daemon's.
		_, cause = play(never, at, at+within(timeout))
		require.NotEqual(t, errs.ErrStalled, cause, "seed %d", seed)

		_, cause = play(never, at, at+within(timeout*2/3))
		require.NoError(t, cause, "seed %d", seed)
	}
}

func TestADaemonThatStaysSilentAfterAPauseIsBlamedAfterAll(t *testing.T) {
	s := silence{timeout: timeout}
	now := s.answered.Add(5 * timeout)
	again, cause := s.check(now)
	require.Same(t, errPaused, cause)
	require.ErrorIs(t, cause, errs.ErrStalled)
	_, cause = s.check(now.Add(again))
	require.Same(t, errs.ErrStalled, cause)
}
