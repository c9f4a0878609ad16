package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// exitAfter is how long a command has to finish after SIGINT or SIGTERM.
	exitAfter = 2 * time.Second
	// leaveAfter is how long a command has to leave its group. The rest of exitAfter
	// is for closing and reporting.
	leaveAfter = exitAfter - 300*time.Millisecond
)

// FailOnSignal makes a command that a signal interrupts exit with 128 plus that
// signal, in place of 0. It is for commands whose 0 means that a wait is over.
func (e *Env) FailOnSignal() { e.failOnSignal.Store(true) }

// ExtendExit gives the command d longer to finish after a signal. It must be called
// before the usual time has passed.
func (e *Env) ExtendExit(d time.Duration) { e.extension.Add(int64(d)) }

func (c Command) runUntilSignal(env *Env, args []string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx, env, args) }()

	var received os.Signal
	select {
	case err := <-done:
		return err
	case received = <-signals:
		cancel()
	}
	switch err := env.awaitExit(done); {
	case !errors.Is(err, context.Canceled):
		return err
	case env.failOnSignal.Load():
		return Exit(128 + received.(syscall.Signal))
	}
	return nil
}

// awaitExit returns the command's result, or context.Canceled if that is overdue,
// as when the command is stuck on a full pipe.
func (e *Env) awaitExit(done <-chan error) error {
	for d := exitAfter; d > 0; d = time.Duration(e.extension.Swap(0)) {
		select {
		case err := <-done:
			return err
		case <-time.After(d):
		}
	}
	return context.Canceled
}

// GraceContext returns a context for leaving cleanly. It ends a while after the
// context of Run, and in time for the command's exit.
func GraceContext(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(leaveAfter, cancel) })
	return grace, cancel
}
