package redial

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

// DefaultStallTimeout is what a StallTimeout of zero stands for.
const DefaultStallTimeout = 2 * time.Second

// AtLeast raises a duration that is too short to be meant to floor. It leaves
// zero and negative ones alone, which stand for the default or for "off".
func AtLeast(d, floor time.Duration) time.Duration {
	if d > 0 {
		return max(d, floor)
	}
	return d
}

// Resolve checks cfg, and returns a copy with the defaults and floors filled in.
func Resolve(cfg *ipc.Config) (ipc.Config, error) {
	c := *cmp.Or(cfg, new(ipc.Config))
	switch {
	case c.MinBackoff < 0, c.MaxBackoff < 0, c.GiveUpAfter < 0, c.MaxQueueBytes < 0:
		return c, errs.Invalid("MinBackoff (%v), MaxBackoff (%v), GiveUpAfter (%v) and MaxQueueBytes (%d) must not be negative",
			c.MinBackoff, c.MaxBackoff, c.GiveUpAfter, c.MaxQueueBytes)
	case c.MaxBackoff != 0 && c.MinBackoff > c.MaxBackoff:
		return c, errs.Invalid("MinBackoff (%v) is above MaxBackoff (%v)", c.MinBackoff, c.MaxBackoff)
	}
	c.TrustedUIDs = slices.Clone(c.TrustedUIDs)
	c.MinBackoff = max(c.MinBackoff, ipc.MinDuration)
	c.MaxBackoff = cmp.Or(AtLeast(c.MaxBackoff, ipc.MinDuration), max(c.MinBackoff, 500*time.Millisecond))
	c.GiveUpAfter = AtLeast(c.GiveUpAfter, ipc.MinDuration)
	c.StallTimeout = cmp.Or(AtLeast(c.StallTimeout, 10*ipc.MinDuration), DefaultStallTimeout)
	c.MaxQueueBytes = cmp.Or(c.MaxQueueBytes, 64<<20)
	return c, nil
}

// Wrap returns nil, or err as an [ipc.OpError].
func Wrap(service, op string, err error) error {
	if err == nil {
		return nil
	}
	return &ipc.OpError{Service: service, Op: op, Err: err}
}

// zeroHandle is the error of a nil Client or Stream, which does not know its service.
func zeroHandle(op string) error { return Wrap("corosync", op, errs.NotSent(errs.ErrZeroHandle)) }
