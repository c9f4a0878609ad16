package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
)

// This file carries out the actions on one service.

// spreadTime is how long a service that a reload has added waits for the other nodes to offer it too.
const spreadTime = 500 * time.Millisecond

var errInterrupted = errors.New("it is no longer wanted")

type worker struct {
	group     *resource.Group
	def       *config.Service
	interrupt context.CancelCauseFunc // ends the call that is under way
	pid       int                     // of the last command that was started
	status    *int                    // of that command, once it has ended
	adopting  bool                    // The last probe has found all of it running, and it has not been stopped since.

	request *lock.Pending
	held    *lock.Held
	// claims are the locks of its resources. They are kept through a restart, which therefore needs no grant.
	claims   map[config.Claim]*lock.Held
	withdraw context.CancelFunc // ends the wait for them
	// urgent ends when the service must stop at once. That does not wait for the loop.
	urgent context.Context
	cancel context.CancelCauseFunc
}

func (w *worker) hurry(why error) {
	if w.cancel != nil {
		w.cancel(why)
	}
}

func (p *process) act(a policy.Action, r *policy.Report) {
	if a.Kind == policy.Release {
		p.space.suspended = true
		p.host.Suspend()
		return
	}
	name := a.Service.Name
	w := p.workers[name]
	if w == nil {
		w = &worker{urgent: context.Background(), withdraw: func() {}}
		p.workers[name] = w
	}
	switch a.Kind {
	case policy.Acquire:
		p.acquire(name, w, r.Services[name].Claims)
	case policy.Unlock:
		w.unlockClaims()
		w.request.Cancel()
		w.request, w.held, w.urgent, w.cancel = nil, nil, context.Background(), nil
	case policy.Interrupt:
		w.interrupt(errInterrupted)
	case policy.Forget:
		w.unlockClaims()
		if w.group != nil {
			w.group.Close()
		}
		if w.group = nil; w.request == nil && !slices.ContainsFunc(p.Config.Services, func(s *config.Service) bool { return s.Name == name }) {
			delete(p.workers, name)
		}
	default:
		p.call(a, w)
	}
}

// call runs a method of a service's resources in the background.
func (p *process) call(a policy.Action, w *worker) {
	var pause time.Duration
	if w.group == nil {
		if w.group = p.host.NewGroup(a.Service); w.def == nil && p.reloaded == 0 && p.state.stored.Left[a.Service.Name] != nil {
			w.group.AssumeActive()
		} else if w.def == nil && p.reloaded != 0 {
			pause = spreadTime
		}
	} else if w.def != a.Service {
		w.group.Redefine(a.Service)
	}
	g, urgent, token := w.group, w.urgent, w.held.Token()
	ctx, interrupt := context.WithCancelCause(context.Background())
	w.def, w.interrupt = a.Service, interrupt
	go func() {
		defer interrupt(nil)
		time.Sleep(pause)
		var found resource.Found
		var err error
		switch a.Kind {
		case policy.Probe:
			found, err = g.Probe(ctx)
		case policy.Start:
			err = g.Start(ctx, urgent, token)
		case policy.Await:
			err = g.AwaitHealth(ctx)
		case policy.Watch:
			err = g.Watch(ctx)
		case policy.Stop:
			err = g.Stop(urgent)
		}
		r := policy.Result{Found: found != resource.Stopped, Partly: found == resource.Partly, NotConfigured: errors.Is(err, resource.ErrNotConfigured)}
		if asked := errors.Is(err, errInterrupted) || urgent.Err() != nil && errors.Is(err, context.Cause(urgent)); err != nil && (!asked || a.Kind == policy.Stop) {
			r.Err = err.Error()
		}
		pid := g.PID()
		status, ended := g.Status()
		p.post(func() {
			if a.Kind == policy.Start || a.Kind == policy.Probe {
				w.pid = pid
			}
			if a.Kind == policy.Probe || a.Kind == policy.Stop {
				w.adopting = found == resource.Running
			}
			if w.status = nil; ended {
				w.status = &status
			}
			p.noteLoss(a.Service.Name, w)
			p.policy.Done(a.Service.Name, r)
		})
	}()
}
