package redial

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/ipc"
)

// DefaultStallTimeout is what a StallTimeout of zero stands for.
const DefaultStallTimeout = 2 * time.Second

// resolve returns a copy of cfg with its defaults filled in.
func resolve(cfg *ipc.Config) (ipc.Config, error) {
	var c ipc.Config
	if cfg != nil {
		c = *cfg
	}
	switch {
	case c.MinBackoff < 0, c.MaxBackoff < 0, c.GiveUpAfter < 0, c.MaxQueueBytes < 0:
		return c, fmt.Errorf("MinBackoff (%v), MaxBackoff (%v), GiveUpAfter (%v) and MaxQueueBytes (%d) must not be negative",
			c.MinBackoff, c.MaxBackoff, c.GiveUpAfter, c.MaxQueueBytes)
	case c.MaxBackoff != 0 && c.MinBackoff > c.MaxBackoff:
		return c, fmt.Errorf("MinBackoff (%v) is above MaxBackoff (%v)", c.MinBackoff, c.MaxBackoff)
	}
	c.TrustedUIDs = slices.Clone(c.TrustedUIDs)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(c.MinBackoff, 500*time.Millisecond))
	c.MinBackoff = cmp.Or(c.MinBackoff, min(c.MaxBackoff, 10*time.Millisecond))
	c.StallTimeout = cmp.Or(c.StallTimeout, DefaultStallTimeout)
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
