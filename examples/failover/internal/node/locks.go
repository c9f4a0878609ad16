package node

import (
	"context"
	"os"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// This file takes the locks of a service and of its resources.

// acquire reports a grant once it has them all. So after a rename, a service waits for the old holder's
// stop, lease or fence. One that has got new resources still has its own lock.
func (p *process) acquire(name string, w *worker, claims []config.Claim) {
	w.unlockClaims()
	var err error
	if w.request == nil {
		w.request, err = p.space.Enqueue(lock.Request{Name: name, Mode: lock.Exclusive, PID: uint32(os.Getpid())})
	}
	ctx, withdraw := context.WithCancel(p.ctx)
	request, space := w.request, p.space.Space
	w.withdraw = withdraw
	go func() {
		var held *lock.Held
		var claimed map[config.Claim]*lock.Held
		if err == nil {
			held, err = request.Wait(p.ctx)
		}
		if err == nil {
			p.post(func() { p.takeGrant(name, w, request, held) })
			claimed, err = lockClaims(ctx, space, claims)
		}
		p.post(func() {
			switch {
			case ctx.Err() != nil:
				unlockAll(claimed)
			case err != nil:
				p.policy.Denied(name, lockhost.Explain(err).Error(), p.now())
			default:
				w.claims = claimed
				p.noteLoss(name, w)
				p.policy.Granted(name, held.Token(), p.now())
			}
		})
	}()
}

func (p *process) takeGrant(name string, w *worker, request *lock.Pending, held *lock.Held) {
	if w.request == request && w.held == nil {
		w.held = held
		w.urgent, w.cancel = context.WithCancelCause(held.Context())
		context.AfterFunc(held.Context(), func() { p.post(func() { p.noteLoss(name, w) }) })
	}
}

func (p *process) noteLoss(name string, w *worker) {
	if w.held != nil && w.held.Context().Err() != nil {
		p.policy.Lost(name, lockhost.Explain(context.Cause(w.held.Context())).Error())
	}
}

// lockClaims takes all or none. They are sorted, so that two services never wait for each other.
func lockClaims(ctx context.Context, space *lock.Space, claims []config.Claim) (map[config.Claim]*lock.Held, error) {
	locks := map[config.Claim]*lock.Held{}
	for _, claim := range claims {
		mode := lock.Exclusive
		if claim.Shared {
			mode = lock.Shared
		}
		held, err := space.Lock(ctx, "\x00resource/"+claim.ID, mode)
		if err != nil {
			unlockAll(locks)
			return nil, err
		}
		locks[claim] = held
	}
	return locks, nil
}

// shareClaims makes room for a further service to which a reload has given the same command.
func (p *process) shareClaims(r *policy.Report) {
	for name, w := range p.workers {
		for _, claim := range r.Services[name].Claims {
			alone := config.Claim{ID: claim.ID}
			if held := w.claims[alone]; claim.Shared && held != nil {
				delete(w.claims, alone)
				w.claims[claim] = held
				go func() { _ = held.Convert(p.ctx, lock.Shared) }() // It fails only if the lock has ended.
			}
		}
	}
}

func (w *worker) unlockClaims() {
	w.withdraw()
	unlockAll(w.claims)
	w.claims = nil
}

func unlockAll(locks map[config.Claim]*lock.Held) {
	for _, held := range locks {
		held.Unlock()
	}
}
