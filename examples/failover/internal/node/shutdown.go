package node

import (
	"errors"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// A shutdown is corosync's request to stop.
type shutdown struct {
	question *cfg.Question // It is nil once it has been answered.
}

// followCorosync stops the services when corosync asks to shut down, so that the node is not fenced.
func (p *process) followCorosync() {
	w, err := cfg.Watch(p.ctx, &cfg.Config{IPC: cli.QuietIPC(p.ipc)})
	if errors.Is(err, errors.ErrUnsupported) {
		p.out.Log.Warn("stop this program before corosync", "cause", err)
	}
	if err != nil {
		return // Otherwise the groups fail in the same way.
	}
	defer w.Close()
	for e := range w.Events(p.ctx) {
		p.post(func() {
			switch e.Kind {
			case cfg.ShutdownAsked:
				p.beginShutdown(e.Question)
			case cfg.Disconnected:
				p.shutdown = nil
			}
		})
	}
}

func (p *process) beginShutdown(q *cfg.Question) {
	s := &shutdown{q}
	p.shutdown = s
	after := func(d time.Duration, f func()) {
		time.AfterFunc(d, func() {
			p.post(func() {
				if p.shutdown == s {
					f()
				}
			})
		})
	}
	after(lockhost.ShutdownGrace, func() {
		for _, w := range p.workers {
			w.hurry(lockhost.ErrShutdown)
		}
	})
	after(lockhost.VetoedAfter, func() { p.shutdown = nil }) // Corosync tells nobody of a veto.
}

func (p *process) allowShutdown() {
	if p.shutdown == nil || p.shutdown.question == nil {
		return
	}
	q := p.shutdown.question
	p.shutdown.question = nil
	go func() {
		if err := q.Allow(p.ctx); err != nil {
			p.out.Log.Warn("could not allow the shutdown", "cause", err)
		}
	}()
}
