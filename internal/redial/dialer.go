package redial

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// stableAfter is how long a connection must last to reset the backoff, so
	// that a daemon in a crash loop is not hammered.
	stableAfter = 2 * time.Second
	// jitter is the share by which a pause varies either way.
	jitter = 0.25
)

// A dialer makes a handle's connections, one after the other.
type dialer struct {
	service  string
	cfg      ipc.Config
	flushLog func()
	backoff  *backoff.ExponentialBackOff

	epoch   ipc.Epoch
	retryAt time.Time             // No attempt is made before this.
	failure atomic.Pointer[error] // of the latest attempt, during an outage
}

func newDialer(service string, cfg *ipc.Config) (*dialer, error) {
	c, err := Resolve(cfg)
	if err != nil {
		return nil, err
	}
	logger, flushLog := logqueue.New(c.Logger)
	c.Logger = logger.With("service", service)
	return &dialer{service: service, cfg: c, flushLog: flushLog, backoff: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(c.MinBackoff),
		backoff.WithMaxInterval(c.MaxBackoff),
		backoff.WithRandomizationFactor(jitter),
		backoff.WithMaxElapsedTime(0), // By default it would stop after 15 minutes.
	)}, nil
}

func (d *dialer) options() conn.Options {
	return conn.Options{SocketDir: d.cfg.SocketDir, TrustedUIDs: d.cfg.TrustedUIDs, Logger: d.cfg.Logger}
}

func (d *dialer) backOff() {
	d.retryAt = time.Now().Add(min(max(d.backoff.NextBackOff(), d.cfg.MinBackoff), d.cfg.MaxBackoff))
}

// lost records the end of a connection that had lasted so long.
func (d *dialer) lost(lasted time.Duration) {
	if lasted >= stableAfter {
		d.backoff.Reset()
	}
	d.backOff()
}

var errOutage = errors.New("the outage has lasted too long")

// An outageClock ends an outage's context. That context holds it under [outageKey].
type outageClock struct {
	timer *time.Timer
	due   time.Time
}

type outageKey struct{}

// outage returns a context that also ends after GiveUpAfter.
func (d *dialer) outage(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.cfg.GiveUpAfter == 0 {
		return context.WithCancel(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	clock := &outageClock{time.AfterFunc(d.cfg.GiveUpAfter, func() { cancel(errOutage) }), time.Now().Add(d.cfg.GiveUpAfter)}
	return context.WithValue(ctx, outageKey{}, clock), func() {
		clock.timer.Stop()
		cancel(nil)
	}
}

// pauseOutage stops the clock of a context from outage. It does nothing to other contexts.
func pauseOutage(ctx context.Context) (resume func()) {
	clock, ok := ctx.Value(outageKey{}).(*outageClock)
	if !ok || !clock.timer.Stop() {
		return func() {}
	}
	left := time.Until(clock.due)
	return func() {
		clock.due = time.Now().Add(left)
		clock.timer.Reset(left)
	}
}

// connect dials until setup succeeds on a new link, under a context from
// outage. A failure of setup is tried again if the connection was lost.
func (d *dialer) connect(ctx context.Context, setup func(context.Context, *Link) error) (*Link, error) {
	defer d.failure.Store(nil)
	// The backoff of earlier outages must not use up this one without an attempt.
	if latest := time.Now().Add(d.cfg.GiveUpAfter / 2); d.cfg.GiveUpAfter > 0 && d.retryAt.After(latest) {
		d.retryAt = latest
	}
	for {
		select {
		case <-time.After(time.Until(d.retryAt)):
		case <-ctx.Done():
			return nil, d.ended(ctx, nil)
		}
		l, err := d.attempt(ctx, setup)
		switch {
		case err == nil:
			d.epoch++
			if d.failure.Load() != nil || d.epoch > 1 {
				d.cfg.Logger.Info("connected to corosync", "epoch", d.epoch)
			}
			return l, nil
		case errs.IsPermanent(err):
			return nil, err
		case ctx.Err() != nil:
			return nil, d.ended(ctx, err)
		case d.cfg.NoReconnect:
			return nil, noReconnect(err)
		}
		if previous := d.failure.Swap(&err); previous == nil || (*previous).Error() != err.Error() {
			d.cfg.Logger.Warn("waiting for corosync", "cause", err)
		}
		d.backOff()
	}
}

func (d *dialer) attempt(ctx context.Context, setup func(context.Context, *Link) error) (*Link, error) {
	c, err := conn.Dial(ctx, d.service, d.options())
	if err != nil {
		return nil, err
	}
	l := newLink(c, d.epoch+1, d.cfg)
	if setup != nil {
		err = errs.Reason(setup(ctx, l))
	}
	if err != nil {
		if c.Err() == nil && ctx.Err() == nil {
			err = errs.Permanent(err) // The daemon is there, and has refused.
		}
		c.Close()
		return nil, err
	}
	l.since = time.Now()
	return l, nil
}

// ended explains the end of a context from outage. The attempt that it cut
// short, if any, has failed with interrupted.
func (d *dialer) ended(ctx context.Context, interrupted error) error {
	end := ctx.Err()
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, ipc.ErrClosed):
		return ipc.ErrClosed
	case errors.Is(cause, errOutage):
		end = fmt.Errorf("%w after %v", ipc.ErrGaveUp, d.cfg.GiveUpAfter)
	}
	// An attempt that had hardly begun says less than the one before it.
	var expired errs.Expired
	failure := d.failure.Load()
	switch {
	case errors.As(interrupted, &expired) && (failure == nil || expired.Why != nil || expired.Waited > d.cfg.MaxBackoff):
		expired.End = end
		return expired
	case interrupted != nil && !errors.Is(interrupted, ctx.Err()):
		return fmt.Errorf("%w: %w", end, interrupted)
	case failure != nil:
		return fmt.Errorf("%w: %w", end, *failure)
	}
	return end
}

func noReconnect(cause error) error {
	return fmt.Errorf("%w, as NoReconnect is set: %w", ipc.ErrGaveUp, cause)
}
