package ipc_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dial(t *testing.T, l *fakedaemon.Listener) func() (*ipc.Conn, error) {
	return await.Go(func() (*ipc.Conn, error) { return ipc.Dial(await.Context(t), "cpg", &ipc.Config{SocketDir: l.Dir}) })
}

func connect(t *testing.T) (*ipc.Conn, *fakedaemon.Peer) {
	l := fakedaemon.Listen(t, "cpg")
	dialed := dial(t, l)
	p := l.Accept()
	c := testutil.Closing(dialed())(t)
	return c, p
}

func call(ctx context.Context, c *ipc.Conn, body string) func() (ipc.Message, error) {
	return await.Go(func() (ipc.Message, error) { return c.Call(ctx, 4, []byte(body)) })
}

func ok(body string) []byte { return fakedaemon.Message(7, int32(ipc.CodeOK), body) }

func requireBody(t *testing.T, want string, result func() (ipc.Message, error)) {
	t.Helper()
	m, err := result()
	require.NoError(t, err)
	require.Equal(t, want, string(m.Body))
}

func recv(t *testing.T, c *ipc.Conn) func() (ipc.Message, error) {
	return await.Go(func() (ipc.Message, error) { return c.Recv(await.Context(t)) })
}

func TestCallFillsInTheHeader(t *testing.T) {
	c, p := connect(t)
	reply := call(await.Context(t), c, "ask")
	want := wire.NewMessage(4, 19)
	want.PutString(16, "ask")
	assert.Equal(t, []byte(want), p.Request())
	p.Reply(ok("answer"))
	m, err := reply()
	require.NoError(t, err)
	assert.Equal(t, ipc.Message{ID: 7, Code: ipc.CodeOK, Body: []byte("answer")}, m)
}

func TestEAGAINAndAnEmptyRingAreNoMessage(t *testing.T) {
	c, p := connect(t)
	_, got, err := c.TryRecv()
	require.NoError(t, err)
	assert.False(t, got)
	_, err = c.Recv(await.Briefly(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	p.Event(ok("later"))
	requireBody(t, "later", recv(t, c))
}

func TestANotificationWithoutAChunkIsNoMessage(t *testing.T) {
	c, p := connect(t)
	p.Write(make([]byte, 10000))
	p.Events.Post(1) // nor is a post without one
	_, err := c.Recv(await.Briefly(t))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, c.Err())
	p.Event(ok("real"))
	requireBody(t, "real", recv(t, c))
}

func TestAChunkBeforeItsNotificationIsOneMessage(t *testing.T) {
	c, p := connect(t)
	p.Put(p.Events, ok("early"))
	requireBody(t, "early", recv(t, c))
	assert.Zero(t, p.Events.Take(1), "the post was left, so the daemon would take the ring for full")
	p.Write([]byte{0})
	p.Event(ok("next"))
	requireBody(t, "next", recv(t, c))
}

// Signals interrupt the futex wait of a call, and the poller's wait, with EINTR.
func TestEINTRIsNoError(t *testing.T) {
	c, p := connect(t)
	thread := make(chan int, 1)
	reply := await.Go(func() (ipc.Message, error) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- syscall.Gettid()
		return c.Call(await.Context(t), 4, nil)
	})
	event := recv(t, c)
	p.Request()
	caller := await.Recv(t, thread)
	for ctx, signals := await.Context(t), 0; signals < 20; {
		require.NoError(t, ctx.Err())
		// Only a signal that finds the caller asleep counts.
		stat, err := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/stat", caller))
		require.NoError(t, err)
		if strings.Contains(string(stat), ") S ") {
			signals++
		}
		threads, err := os.ReadDir("/proc/self/task")
		require.NoError(t, err)
		for _, entry := range threads {
			tid, _ := strconv.Atoi(entry.Name())
			_ = syscall.Tgkill(os.Getpid(), tid, syscall.SIGURG)
		}
	}
	p.Reply(ok("reply"))
	p.Event(ok("event"))
	requireBody(t, "reply", reply)
	requireBody(t, "event", event)
}

// The setup socket gives EAGAIN after some 300 writes that nobody reads.
func TestAFullSetupSocketBlocksNeitherSide(t *testing.T) {
	c, p := connect(t)
	const count = 5000
	for i := range count {
		require.NoError(t, c.Send(await.Context(t), 2, []byte(strconv.Itoa(i))))
	}
	posted := p.Requests.Take(count)
	p.Requests.Post(posted)
	raw, err := p.Socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		notified, err := unix.IoctlGetUint32(int(fd), unix.SIOCINQ)
		require.NoError(t, err)
		assert.EqualValues(t, notified, posted, "the daemon would block on a request that is posted without a notification")
	}))
	assert.Less(t, posted, count)
	for i := range count {
		require.Equal(t, strconv.Itoa(i), string(p.Request()[wire.RequestHeaderSize:]))
	}
}

func TestFlowControlAndAFullRingMakeSendsWait(t *testing.T) {
	c, p := connect(t)
	p.Requests.SetFlowControl(2)
	err := c.Send(await.Briefly(t), 2, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	assert.Zero(t, p.Requests.Take(1), "the daemon would spin on this request")

	p.Requests.SetFlowControl(0)
	big := make([]byte, 700_000)
	require.NoError(t, c.Send(await.Context(t), 2, big))
	require.ErrorIs(t, c.Send(await.Briefly(t), 2, big), ipc.ErrNotSent)
	second := await.Background(func() error { return c.Send(await.Context(t), 2, big) })
	p.Request()
	p.Request()
	require.NoError(t, second())
}

func TestTryAgainIsWaitedOutAndOtherCodesAreErrors(t *testing.T) {
	c, p := connect(t)
	reply := call(await.Context(t), c, "again")
	first := p.Request()
	p.Reply(fakedaemon.Message(0, int32(ipc.CodeTryAgain), ""))
	assert.Equal(t, first, p.Request())
	p.Reply(fakedaemon.Message(0, int32(ipc.CodeAccess), ""))
	_, err := reply()
	assert.ErrorIs(t, err, ipc.CodeAccess)
	assert.ErrorIs(t, err, os.ErrPermission)
	assert.EqualError(t, err, "cpg call: corosync does not permit the request (CS_ERR_ACCESS, 11)")
}

func TestTheLateReplyToACancelledCallIsDiscarded(t *testing.T) {
	c, p := connect(t)
	ctx, cancel := context.WithCancel(await.Context(t))
	first := call(ctx, c, "first")
	p.Request()
	cancel()
	_, err := first()
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)

	_, err = call(await.Briefly(t), c, "overtaking")()
	require.ErrorIs(t, err, ipc.ErrNotSent)
	second := call(await.Context(t), c, "second")
	p.Reply(ok("late"))
	assert.Contains(t, string(p.Request()), "second")
	p.Reply(ok("own"))
	requireBody(t, "own", second)
}

func TestAnOversizedRequestNeverReachesTheDaemon(t *testing.T) {
	c, p := connect(t)
	err := c.Send(await.Context(t), 2, make([]byte, 1<<20-wire.RequestHeaderSize+1))
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	require.NoError(t, c.Send(await.Context(t), 2, make([]byte, 1<<20-wire.RequestHeaderSize)))
	assert.Len(t, p.Request(), 1<<20)
}
