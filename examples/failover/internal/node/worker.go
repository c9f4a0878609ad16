package node

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// This file carries out the actions on one service's lock and resources.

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
	claims  map[string]*lock.Held // They are kept through a restart, which therefore needs no grant.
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
		w = &worker{urgent: context.Background(), claims: map[string]*lock.Held{}}
		p.workers[name] = w
	}
	switch a.Kind {
	case policy.Acquire:
		p.acquire(name, w)
	case policy.Unlock:
		w.unlockClaims()
		w.request.Cancel()
		w.request, w.held, w.urgent, w.cancel = nil, nil, context.Background(), nil
	case policy.Interrupt:
		w.interrupt(errInterrupted)
	case policy.Forget:
		w.unlockClaims()
		w.group.Close()
		if w.group = nil; w.request == nil && !slices.ContainsFunc(p.Config.Services, func(s *config.Service) bool { return s.Name == name }) {
			delete(p.workers, name)
		}
	default:
		p.call(a, w, r.Services[name].Claims)
	}
}

func (p *process) acquire(name string, w *worker) {
	request, err := p.space.Enqueue(lock.Request{Name: name, Mode: lock.Exclusive, PID: uint32(os.Getpid())})
	w.request = request
	go func() {
		var held *lock.Held
		if err == nil {
			held, err = request.Wait(p.ctx)
		}
		p.post(func() {
			switch {
			case w.request != request:
			case err != nil:
				p.policy.Denied(name, lockhost.Explain(err).Error(), p.now())
			default:
				w.held = held
				w.urgent, w.cancel = context.WithCancelCause(held.Context())
				p.policy.Granted(name, held.Token(), p.now())
				context.AfterFunc(held.Context(), func() { p.post(func() { p.noteLoss(name, w) }) })
			}
		})
	}()
}

// lockClaims takes a shared lock for each of a service's resources, since a reload may give one to a further service.
// For a resource that no other service has, it first takes that lock alone. So after a rename it waits for the old
// holder's stop, lease or fence. It returns the locks that it has got, also after an error.
func lockClaims(ctx, urgent context.Context, space *lock.Space, claims []config.Claim) (map[string]*lock.Held, error) {
	either, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(urgent, cancel)()
	locks := map[string]*lock.Held{}
	for _, claim := range claims {
		mode := lock.Exclusive
		if claim.Shared {
			mode = lock.Shared
		}
		held, err := space.Lock(either, "\x00resource/"+claim.ID, mode)
		if err == nil {
			err = held.Convert(either, lock.Shared)
		}
		if err != nil {
			held.Unlock()
			return locks, cmp.Or(context.Cause(urgent), context.Cause(ctx), lockhost.Explain(err))
		}
		locks[claim.ID] = held
	}
	return locks, nil
}

func (w *worker) unlockClaims() {
	for _, held := range w.claims {
		held.Unlock()
	}
	clear(w.claims)
}

func (p *process) noteLoss(name string, w *worker) {
	if w.held != nil && w.held.Context().Err() != nil {
		p.policy.Lost(name, lockhost.Explain(context.Cause(w.held.Context())).Error())
	}
}

// call runs a method of a service's resources in the background.
func (p *process) call(a policy.Action, w *worker, claims []config.Claim) {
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
	g, urgent, token, space := w.group, w.urgent, w.held.Token(), p.space.Space
	ctx, interrupt := context.WithCancelCause(context.Background())
	w.def, w.interrupt = a.Service, interrupt
	claims = slices.DeleteFunc(slices.Clone(claims), func(c config.Claim) bool { return w.claims[c.ID] != nil })
	go func() {
		defer interrupt(nil)
		time.Sleep(pause)
		var found resource.Found
		var claimed map[string]*lock.Held
		var err error
		switch a.Kind {
		case policy.Probe:
			found, err = g.Probe(ctx)
		case policy.Start:
			if claimed, err = lockClaims(ctx, urgent, space, claims); err == nil {
				err = g.Start(ctx, urgent, token)
			}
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
			maps.Copy(w.claims, claimed)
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
