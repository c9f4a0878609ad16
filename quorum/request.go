package quorum

import (
	"context"
	"errors"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/version"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

const service = "quorum"

func askProvider(ctx context.Context, l *redial.Link) (provider bool, err error) {
	const request, reply = 3, 4
	err = l.Ask(ctx, wire.NewMessage(request, wire.RequestHeaderSize), reply, func(r *wire.Reader) { provider = decodeProvider(r) })
	return provider, err
}

func decodeProvider(r *wire.Reader) bool {
	const typeAt = 24
	return r.U32(typeAt) != 0
}

// askNodeLists selects model 1, which has node lists and whole ring ids.
// Corosync 3.0 refuses and stays with model 0; 2.4 would crash.
func askNodeLists(ctx context.Context, l *redial.Link) error {
	const request, size, modelAt, reply = 4, 24, 16, 5
	m := wire.NewMessage(request, size)
	m.PutU32(modelAt, 1)
	if err := l.Ask(ctx, m, reply, nil); !errors.Is(err, ipc.CodeInvalidParam) {
		return err
	}
	return nil
}

// What to track. The present state is queued before the reply.
const (
	presentState      = 1
	presentAndChanges = 2
)

// chooseModel asks for node lists, unless the daemon may be too old to be asked.
func chooseModel(ctx context.Context, l *redial.Link) error {
	old, err := version.Is24(ctx, l)
	if errors.Is(err, version.ErrUnknown) {
		l.Config.Logger.Warn("following quorum as on corosync 2.4, without node lists", "cause", err)
		return nil
	}
	if err != nil || old {
		return err
	}
	return askNodeLists(ctx, l)
}

func track(ctx context.Context, l *redial.Link, what uint32) error {
	const request, size, flagsAt, reply = 1, 24, 16, 1
	m := wire.NewMessage(request, size)
	m.PutU32(flagsAt, what)
	return l.Ask(ctx, m, reply, nil)
}
