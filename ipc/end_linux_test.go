package ipc_test

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/ipc"
)

func TestDeathEndsCallsAndKeepsWhatWasInTheRing(t *testing.T) {
	c, p := connect(t)
	reply := call(await.Context(t), c, "")
	p.Request()
	p.Event(ok("notified"))
	p.Put(p.Events, ok("posted"))
	_, err := p.Events.Write(ok("only written"), nil)
	require.NoError(t, err)
	p.HangUp()

	_, err = reply()
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	await.Recv(t, c.Done())
	for _, want := range []string{"notified", "posted", "only written"} {
		requireBody(t, want, recv(t, c))
	}
	_, err = c.Recv(await.Context(t))
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
	assert.ErrorIs(t, c.Send(await.Context(t), 2, nil), ipc.ErrNotSent)

	require.NoError(t, c.Close())
	assert.NoDirExists(t, p.Dir)
}

func TestCloseRemovesOnlyItsOwnFilesAndOnlyAfterADeath(t *testing.T) {
	c, p := connect(t)
	require.NoError(t, c.Close())
	files, err := os.ReadDir(p.Dir)
	require.NoError(t, err)
	assert.Len(t, files, 6, "a live daemon removes its files itself")

	c, p = connect(t)
	require.NoError(t, os.WriteFile(filepath.Join(p.Dir, "foreign"), nil, 0o600))
	p.HangUp()
	require.NoError(t, c.Close())
	files, err = os.ReadDir(p.Dir)
	require.NoError(t, err)
	require.Len(t, files, 1)
	assert.Equal(t, "foreign", files[0].Name())
}

func TestCloseEndsEveryWaitAndNeverUnmapsUnderAReader(t *testing.T) {
	for range 20 {
		c, p := connect(t)
		ctx := await.Context(t)
		var all sync.WaitGroup
		for _, work := range []func() error{
			func() error { _, err := c.Call(ctx, 4, nil); return err },
			func() error { _, err := c.Recv(ctx); return err },
			func() error { _, _, err := c.TryRecv(); runtime.Gosched(); return err },
			func() error { return c.Send(ctx, 2, make([]byte, 1000)) },
		} {
			all.Go(func() {
				err := work()
				for err == nil {
					err = work()
				}
				assert.ErrorIs(t, err, ipc.ErrClosed)
			})
		}
		p.Request()
		all.Go(func() { _ = c.Close() })
		require.NoError(t, c.Close())
		await.Return(t, all.Wait)
	}
}

func TestBadBytesEndTheConnectionWithAnError(t *testing.T) {
	lying := fakedaemon.Message(5, 1, "body")
	lying.SetSize(1 << 30)
	for name, msg := range map[string][]byte{"short": make([]byte, 8), "empty": {}, "lying size": lying} {
		c, p := connect(t)
		p.Event(msg)
		_, err := c.Recv(await.Context(t))
		assert.ErrorIs(t, err, ipc.ErrDisconnected, name)
		assert.ErrorContains(t, c.Err(), "malformed", name)

		c, p = connect(t)
		reply := call(await.Context(t), c, "")
		p.Request()
		p.Reply(msg)
		_, err = reply()
		assert.ErrorIs(t, err, ipc.ErrDisconnected, name)
		assert.ErrorContains(t, err, "malformed", name)
	}
}

func TestATruncatedRingIsAnErrorThatSaysSo(t *testing.T) {
	for _, file := range []string{"request-header", "request-data", "response-header", "event-header", "event-data"} {
		c, p := connect(t)
		p.Put(p.Events, ok(""))
		require.NoError(t, os.Truncate(filepath.Join(p.Dir, file), 0))
		_, _, err := c.TryRecv()
		if err == nil {
			_, err = c.Call(await.Context(t), 4, nil)
		}
		assert.ErrorIs(t, err, ipc.ErrDisconnected, file)
		assert.ErrorContains(t, err, "truncated", file)
	}
}
