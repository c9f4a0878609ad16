package contracts

import (
	"context"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

var handles = []reflect.Type{
	reflect.TypeFor[ipc.Conn](),
	reflect.TypeFor[cpg.Group](), reflect.TypeFor[cpg.Session](), reflect.TypeFor[cpg.Client](), reflect.TypeFor[view.Group](),
	reflect.TypeFor[quorum.Client](), reflect.TypeFor[quorum.Watcher](),
	reflect.TypeFor[votequorum.Client](), reflect.TypeFor[votequorum.Watcher](),
	reflect.TypeFor[cfg.Client](), reflect.TypeFor[cfg.Watcher](), reflect.TypeFor[cfg.Question](),
	reflect.TypeFor[cmap.Client](), reflect.TypeFor[cmap.StatsClient](), reflect.TypeFor[cmap.Watcher](),
}

// argument returns a value that no method refuses for its own sake.
func argument(ctx context.Context, t reflect.Type) reflect.Value {
	switch {
	case t == reflect.TypeFor[context.Context]():
		return reflect.ValueOf(ctx)
	case t == reflect.TypeFor[cmap.Value]():
		return reflect.ValueOf(cmap.ValueOf("text"))
	case t.Kind() == reflect.String:
		return reflect.ValueOf("name").Convert(t)
	case t.Kind() == reflect.Pointer:
		return reflect.New(t.Elem())
	}
	return reflect.Zero(t)
}

func requireInvalid(t *testing.T, result reflect.Value) {
	switch {
	case result.Type() == reflect.TypeFor[error]():
		err, _ := reflect.TypeAssert[error](result)
		assert.ErrorIs(t, err, ipc.ErrInvalid)
		assert.ErrorAs(t, err, new(*ipc.OpError))
	case result.Type() == reflect.TypeFor[context.Context]():
		ctx, _ := reflect.TypeAssert[context.Context](result)
		assert.ErrorIs(t, context.Cause(ctx), ipc.ErrInvalid)
	case result.Kind() == reflect.Chan:
		ch, _ := reflect.TypeAssert[<-chan struct{}](result)
		await.Recv(t, ch)
	case result.Kind() == reflect.Func:
		for _, err := range result.Seq2() {
			requireInvalid(t, err)
			return
		}
		assert.Fail(t, "the iterator yields no error")
	}
}

func TestEveryMethodOfAZeroHandleSaysThatItIsInvalid(t *testing.T) {
	for _, handle := range handles {
		for i := range reflect.PointerTo(handle).NumMethod() {
			t.Run(handle.String()+"."+reflect.PointerTo(handle).Method(i).Name, func(t *testing.T) {
				method := reflect.New(handle).Method(i)
				var arguments []reflect.Value
				for n := range method.Type().NumIn() {
					arguments = append(arguments, argument(await.Context(t), method.Type().In(n)))
				}
				require.NotPanics(t, func() {
					for _, result := range method.Call(arguments) {
						requireInvalid(t, result)
					}
				})
			})
		}
	}
}

// A deferred Close or Leave meets such a handle when the call that was to make it has failed.
func TestEndingANilOrZeroHandleSaysThatItIsInvalid(t *testing.T) {
	for _, handle := range append(handles, reflect.TypeFor[lock.Space](), reflect.TypeFor[ipctest.Cluster]()) {
		for name, value := range map[string]reflect.Value{"nil": reflect.Zero(reflect.PointerTo(handle)), "zero": reflect.New(handle)} {
			t.Run(name+" "+handle.String(), func(t *testing.T) {
				require.NotPanics(t, func() {
					if h, ok := reflect.TypeAssert[io.Closer](value); ok {
						assert.ErrorIs(t, h.Close(), ipc.ErrInvalid)
					}
					if h, ok := reflect.TypeAssert[interface{ Leave(context.Context) error }](value); ok {
						assert.ErrorIs(t, h.Leave(t.Context()), ipc.ErrInvalid)
					}
				})
			})
		}
	}
}

func TestBadArgumentsAreInvalidAndTheLimitsAreNot(t *testing.T) {
	node, ctx := ipctest.Start(t, &ipctest.Config{Simulated: true}).Node(1), await.Context(t)
	config := *node.IPC()
	long := func(n int) string { return strings.Repeat("x", n) }
	g := testutil.Closing(cpg.Join(ctx, long(cpg.MaxNameBytes), &cpg.Config{IPC: config, MaxMessageBytes: 10}))(t)
	v := testutil.Closing(view.Join(ctx, "v", &view.Config{IPC: config, MaxMessageBytes: 10}))(t)
	keys, commands := testutil.Closing(cmap.Open(ctx, &config))(t), testutil.Closing(cfg.Open(ctx, &config))(t)
	votes := testutil.Closing(votequorum.Open(ctx, &config))(t)

	for name, err := range map[string]error{
		"service":       testutil.ErrorOf(ipc.Dial(ctx, "../cpg", &config)),
		"backoff":       testutil.ErrorOf(quorum.Open(ctx, &ipc.Config{SocketDir: config.SocketDir, MinBackoff: -1})),
		"group name":    testutil.ErrorOf(cpg.Join(ctx, long(cpg.MaxNameBytes+1), &cpg.Config{IPC: config})),
		"view name":     testutil.ErrorOf(view.Join(ctx, "", &view.Config{IPC: config})),
		"message limit": testutil.ErrorOf(cpg.Join(ctx, "g", &cpg.Config{IPC: config, MaxMessageBytes: -1})),
		"overdue":       testutil.ErrorOf(view.Join(ctx, "g", &view.Config{IPC: config, OverdueAfter: -1})),
		"message":       g.Send(ctx, make([]byte, 11)),
		"view message":  v.Send(ctx, make([]byte, 11)),
		"view id":       v.HandOver(0, nil),
		"nil event":     g.NextInto(ctx, nil),
		"nil view":      testutil.ErrorOf(v.TryNext(nil)),
		"short key":     cmap.Set(ctx, keys, long(cmap.MinKeyBytes-1), "v"),
		"long key":      cmap.Set(ctx, keys, long(cmap.MaxKeyBytes+1), "v"),
		"value":         cmap.Set(ctx, keys, "key", "a\x00b"),
		"prefix":        testutil.ErrorOf(cmap.Watch(ctx, "a b", &cmap.Config{IPC: config})),
		"reason":        commands.Kill(ctx, 7, long(cfg.MaxReasonBytes+1)),
		"mode":          commands.Shutdown(ctx, 7),
		"device name":   votes.RegisterDevice(ctx, long(votequorum.MaxDeviceNameBytes+1)),
		"decide":        votequorum.RunDevice(ctx, "device", nil, &votequorum.DeviceConfig{IPC: config}),
	} {
		assert.ErrorIs(t, err, ipc.ErrInvalid, name)
	}

	assert.NoError(t, cmap.Set(ctx, keys, long(cmap.MinKeyBytes), "v"))
	assert.NoError(t, cmap.Set(ctx, keys, long(cmap.MaxKeyBytes), "v"))
	assert.ErrorIs(t, commands.Kill(ctx, 7, long(cfg.MaxReasonBytes)), ipc.CodeNotExist)
	assert.NotErrorIs(t, votes.RegisterDevice(ctx, long(votequorum.MaxDeviceNameBytes)), ipc.ErrInvalid)
}

func TestAMissingDaemonAndBadBytesHaveSentinels(t *testing.T) {
	ctx := await.Context(t)
	assert.ErrorIs(t, testutil.ErrorOf(cpg.Open(ctx, &ipc.Config{SocketDir: t.TempDir(), NoReconnect: true})), ipc.ErrNoListener)

	l := fakedaemon.Listen(t, "cpg")
	dialed := await.Go(func() (*ipc.Conn, error) { return ipc.Dial(ctx, "cpg", &ipc.Config{SocketDir: l.Dir}) })
	l.Accept().Event([]byte("short"))
	assert.ErrorIs(t, testutil.ErrorOf(testutil.Closing(dialed())(t).Recv(ctx)), ipc.ErrMalformed)
}
