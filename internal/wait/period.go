package wait

import (
	"context"
	"sync"
)

// A Period is a span of time that contexts can be tied to, such as one in which
// the node is quorate. They have all ended by the time End returns, which
// [context.AfterFunc] does not promise. The zero value is a period under way.
type Period struct {
	mu       sync.Mutex
	cause    error
	children map[context.Context]context.CancelCauseFunc
}

// EndedPeriod returns a period that has ended for the given cause.
func EndedPeriod(cause error) *Period { return &Period{cause: cause} }

// Context returns a child of ctx that ends with the period.
func (p *Period) Context(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cause != nil {
		cancel(p.cause)
		return ctx
	}
	if p.children == nil {
		p.children = map[context.Context]context.CancelCauseFunc{}
	}
	p.children[ctx] = cancel
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.children, ctx)
	})
	return ctx
}

// End ends the period for a cause that is not nil, unless it has ended already.
func (p *Period) End(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cause == nil {
		p.cause = cause
		for _, cancel := range p.children {
			cancel(cause)
		}
	}
}
