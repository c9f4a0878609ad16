package contracts

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

type stream interface {
	io.Closer
	Done() <-chan struct{}
	Err() error
}

var streams = map[string]func(context.Context, ipc.Config) (stream, error){
	"cpg": func(ctx context.Context, c ipc.Config) (stream, error) {
		return cpg.Join(ctx, "g", &cpg.Config{IPC: c})
	},
	"view": func(ctx context.Context, c ipc.Config) (stream, error) {
		return view.Join(ctx, "v", &view.Config{IPC: c})
	},
	"quorum": func(ctx context.Context, c ipc.Config) (stream, error) {
		return quorum.Watch(ctx, &quorum.Config{IPC: c})
	},
	"votequorum": func(ctx context.Context, c ipc.Config) (stream, error) {
		return votequorum.Watch(ctx, &votequorum.Config{IPC: c})
	},
	"cfg": func(ctx context.Context, c ipc.Config) (stream, error) { return cfg.Watch(ctx, &cfg.Config{IPC: c}) },
	"cmap": func(ctx context.Context, c ipc.Config) (stream, error) {
		return cmap.Watch(ctx, "totem.", &cmap.Config{IPC: c})
	},
}

func TestOnceDoneIsClosedTheSameCanBeOpenedAgain(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	for name, open := range streams {
		for range 10 {
			s, err := open(await.Context(t), *node.IPC())
			require.NoError(t, err, name)
			require.NoError(t, s.Err(), name)
			go func() { _ = s.Close() }()
			await.Recv(t, s.Done())
			require.ErrorIs(t, s.Err(), ipc.ErrClosed, name)
		}
	}
}

func TestAStreamThatGivesUpIsDoneThoughNobodyReadsIt(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	config := *node.IPC()
	config.NoReconnect = true
	opened := map[string]stream{}
	for name, open := range streams {
		opened[name] = testutil.Closing(open(await.Context(t), config))(t)
	}
	require.NoError(t, node.Kill())
	for name, s := range opened {
		await.Recv(t, s.Done())
		assert.ErrorIs(t, s.Err(), ipc.ErrGaveUp, name)
		assert.ErrorIs(t, s.Err(), ipc.ErrDisconnected, name)
	}
}
