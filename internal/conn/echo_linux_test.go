package conn

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
)

// An echoTest is a connection on which a lone echo is due.
type echoTest struct {
	*Conn
	t    *testing.T
	peer *fakedaemon.Peer
	told recorder
}

func newEchoTest(t *testing.T) echoTest {
	c, p := dialFake(t)
	e := echoTest{c, t, p, make(recorder, 10)}
	c.Listen(e.told)
	c.SetEchoesDue(1)
	return e
}

// startWaiting returns once a caller is reading until the handler is told something, and
// gives the function that awaits its return. No deadline helps that caller out.
func (e echoTest) startWaiting(ctx context.Context) func() error {
	e.readMu.Lock()
	w := e.echoWaiter()
	w.deadline = time.Now().Add(time.Hour)
	w.setDeadline(w.deadline)
	e.readMu.Unlock()
	reading := make(chan struct{})
	began := sync.OnceFunc(func() { close(reading) })
	returned := await.Background(func() error {
		for !e.AwaitEcho(ctx, func() bool { began(); return len(e.told) > 0 }) && e.t.Context().Err() == nil {
			continue // The connection's goroutine is reading.
		}
		return nil
	})
	await.Recv(e.t, reading)
	return returned
}

func TestACallerThatReadsReturnsForEveryReason(t *testing.T) {
	for name, c := range map[string]struct {
		happen func(e echoTest, cancel func())
		told   []string
		ends   bool
	}{
		"an event":  {happen: func(e echoTest, _ func()) { e.peer.Event(fakedaemon.Message(5, 1, "echo")) }, told: []string{"echo"}},
		"a stall":   {happen: func(e echoTest, _ func()) { e.SetStalled(errors.New("silent")) }, told: []string{"stall: silent"}},
		"a cancel":  {happen: func(_ echoTest, cancel func()) { cancel() }},
		"a hang-up": {happen: func(e echoTest, _ func()) { e.peer.HangUp() }, ends: true},
		"a close":   {happen: func(e echoTest, _ func()) { await.Return(e.t, e.Close) }, ends: true},
	} {
		t.Run(name, func(t *testing.T) {
			for earlierCalls := range 3 { // From the second on, the context stays watched.
				e := newEchoTest(t)
				ctx, cancel := context.WithCancel(t.Context())
				for range earlierCalls {
					await.Until(t, "the caller can read", func() bool { return e.AwaitEcho(ctx, func() bool { return true }) })
				}
				returned := e.startWaiting(ctx)
				c.happen(e, cancel)
				require.NoError(t, returned())
				e.told.expect(t, c.told...)
				require.Equal(t, c.ends, e.Err() != nil)
				if !c.ends {
					e.peer.Event(fakedaemon.Message(5, 1, "for the goroutine"))
					e.told.expect(t, "for the goroutine")
				}
				cancel()
			}
		})
	}
}

func TestACallerGivesUpOnAnEchoThatDoesNotComeAndLosesNoEvent(t *testing.T) {
	e := newEchoTest(t)
	for range 2 {
		await.Return(t, func() {
			for !e.AwaitEcho(context.Background(), func() bool { return false }) {
				continue
			}
		})
		e.peer.Event(fakedaemon.Message(5, 1, "late"))
		e.told.expect(t, "late")
	}
}

// Without a handler, a caller would keep Listen from the lock, and could read nothing.
func TestACallerReadsOnlyForALoneEchoAndAHandler(t *testing.T) {
	e := newEchoTest(t)
	never := func() bool { return false }
	for _, due := range []int{0, 2} {
		e.SetEchoesDue(due)
		assert.False(t, e.AwaitEcho(t.Context(), never), "%d are due", due)
	}
	e.SetEchoesDue(1)
	e.Listen(nil)
	assert.False(t, e.AwaitEcho(t.Context(), never))
}

// A watchCounter is a context that never ends, and counts what is registered with it.
type watchCounter struct {
	context.Context
	done           chan struct{}
	added, removed int
}

func (c *watchCounter) Done() <-chan struct{} { return c.done }

func (c *watchCounter) AfterFunc(func()) func() bool {
	c.added++
	return func() bool { c.removed++; return true }
}

func TestOnlyARepeatedContextStaysWatchedAndNoneAfterClose(t *testing.T) {
	e := newEchoTest(t)
	newContext := func() *watchCounter { return &watchCounter{Context: context.Background(), done: make(chan struct{})} }
	call := func(ctx context.Context, times int) {
		for range times {
			await.Until(t, "the caller can read", func() bool { return e.AwaitEcho(ctx, func() bool { return true }) })
		}
	}
	first, second := newContext(), newContext()
	call(first, 1)
	assert.Equal(t, []int{1, 1}, []int{first.added, first.removed})
	call(first, 10)
	assert.Equal(t, []int{2, 1}, []int{first.added, first.removed})
	call(second, 10)
	assert.Equal(t, []int{2, 2}, []int{first.added, first.removed})
	e.Close()
	assert.Equal(t, []int{2, 2}, []int{second.added, second.removed})
}
