// Package testhook lets this module's tests open a real replica on a disk that fails, or
// with a log so short that snapshots are frequent.
package testhook

import (
	"context"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

// Settings are what programs cannot choose.
type Settings struct {
	FS     store.FS
	Limits core.Limits
}

type key struct{}

// With returns a context with which replica.Open passes its settings to adjust.
func With(ctx context.Context, adjust func(*Settings)) context.Context {
	return context.WithValue(ctx, key{}, adjust)
}

// Adjust changes the settings as the context asks, if it does.
func Adjust(ctx context.Context, s *Settings) {
	if adjust, ok := ctx.Value(key{}).(func(*Settings)); ok {
		adjust(s)
	}
}
