package redial

import (
	"context"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The clock of these bubbles is simulated, and the directory stays empty.
func TestWaitingOutlastsTheBackoffLibrarysFifteenMinutes(t *testing.T) {
	cfg := &ipc.Config{SocketDir: t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
		defer cancel()
		d, err := newDialer("cpg", cfg)
		require.NoError(t, err)
		_, err = d.connect(ctx, nil)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "nothing listens")
		d.backOff()
		assert.InDelta(t, 440*time.Millisecond, time.Until(d.retryAt), float64(65*time.Millisecond))
	})
}

func TestGiveUpAfterEndsTheWaitWithTheLastCause(t *testing.T) {
	cfg := &ipc.Config{SocketDir: t.TempDir(), GiveUpAfter: time.Minute}
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := OpenClient(t.Context(), "cpg", cfg, nil)
		assert.Equal(t, time.Minute, time.Since(start))
		assert.ErrorIs(t, err, ipc.ErrGaveUp)
		assert.ErrorIs(t, err, syscall.ENOENT)
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestOnlyALastingConnectionResetsTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, err := newDialer("cpg", nil)
		require.NoError(t, err)
		for range 20 {
			d.lost(time.Millisecond)
			assert.GreaterOrEqual(t, time.Until(d.retryAt), 10*time.Millisecond)
			assert.LessOrEqual(t, time.Until(d.retryAt), 500*time.Millisecond)
		}
		assert.Greater(t, time.Until(d.retryAt), 350*time.Millisecond)
		d.lost(time.Minute)
		assert.Less(t, time.Until(d.retryAt), 15*time.Millisecond)
	})
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	for _, cfg := range []ipc.Config{{MinBackoff: -1}, {MaxBackoff: -1}, {GiveUpAfter: -1}, {MaxQueueBytes: -1}, {MinBackoff: 2, MaxBackoff: 1}} {
		_, err := newDialer("cpg", &cfg)
		assert.Error(t, err, "%+v", cfg)
	}
}

func open(t *testing.T, cfg ipc.Config) func() (*Client, error) {
	return await.Go(func() (*Client, error) {
		c, err := OpenClient(t.Context(), "cpg", &cfg, nil)
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return c, err
	})
}

func TestPassingRefusalsAreTriedAgainAndAccessIsNot(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	opened := open(t, ipc.Config{SocketDir: l.Dir})
	for _, errno := range []syscall.Errno{syscall.EAGAIN, syscall.EINTR, syscall.EMFILE, syscall.ENOSPC, syscall.ENOSYS} {
		l.AcceptHandshake().Write(accept.Refusal(errno))
	}
	l.AcceptHandshake().HangUp()
	l.AcceptHandshake().Write(accept.Refusal(syscall.EACCES))
	_, err := opened()
	assert.ErrorIs(t, err, os.ErrPermission)
}

func TestGiveUpAfterBoundsAHandshakeWithoutAnswer(t *testing.T) {
	_, err := open(t, ipc.Config{SocketDir: fakedaemon.Listen(t, "cpg").Dir, GiveUpAfter: 500 * time.Millisecond})()
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, err, ipc.ErrStalled)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}

func ask(t *testing.T, run func(context.Context, string, func(*Link) error) error) func() (ipc.Epoch, error) {
	return await.Go(func() (epoch ipc.Epoch, err error) {
		err = run(t.Context(), "ask", func(l *Link) error {
			epoch = l.Epoch
			return l.Ask(t.Context(), wire.NewMessage(1, wire.RequestHeaderSize), 7, nil)
		})
		return epoch, err
	})
}

func TestOnceSendsNothingToADaemonThatHasJustDied(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	opened := open(t, ipc.Config{SocketDir: l.Dir, MaxBackoff: ipc.MinDuration})
	daemon := l.Accept()
	c, err := opened()
	require.NoError(t, err)
	for range 20 {
		asked := ask(t, func(ctx context.Context, op string, f func(*Link) error) error {
			daemon.HangUp()
			return c.Once(ctx, op, f)
		})
		next := l.Accept()
		next.Request()
		next.Reply(fakedaemon.Message(7, 1, ""))
		_, err = asked()
		require.NoError(t, err)
		daemon = next
	}
}

func TestDoRepeatsAfterALossAndOnceDoesNot(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	opened := open(t, ipc.Config{SocketDir: l.Dir})
	first := l.Accept()
	c, err := opened()
	require.NoError(t, err)

	asked := ask(t, c.Do)
	first.Request()
	first.HangUp()
	second := l.Accept()
	assert.NoDirExists(t, first.Dir)
	second.Request()
	second.Reply(fakedaemon.Message(7, 1, ""))
	epoch, err := asked()
	require.NoError(t, err)
	assert.Equal(t, ipc.Epoch(2), epoch)

	asked = ask(t, c.Once)
	second.Request()
	second.HangUp()
	_, err = asked()
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	assert.ErrorIs(t, err, ipc.ErrDisconnected)

	asked = ask(t, c.Do)
	third := l.Accept()
	third.Request()
	third.Reply(fakedaemon.Message(8, 1, ""))
	_, err = asked()
	assert.ErrorIs(t, err, wire.ErrMalformed, "a reply with the wrong id")

	asked = ask(t, c.Do)
	l.AcceptHandshake()
	require.NoError(t, c.Close())
	_, err = asked()
	assert.ErrorIs(t, err, ipc.ErrClosed)
}

func TestNoReconnectMakesTheFirstFailureFinal(t *testing.T) {
	_, err := open(t, ipc.Config{SocketDir: t.TempDir(), NoReconnect: true})()
	assert.ErrorIs(t, err, ipc.ErrGaveUp)

	l := fakedaemon.Listen(t, "cpg")
	opened := open(t, ipc.Config{SocketDir: l.Dir, NoReconnect: true})
	p := l.Accept()
	c, err := opened()
	require.NoError(t, err)
	p.HangUp()
	_, err = ask(t, c.Do)()
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
}

func TestAnOutageGetsAnAttemptHoweverLongTheBackoffHasGrown(t *testing.T) {
	cfg := &ipc.Config{SocketDir: t.TempDir(), GiveUpAfter: time.Second, MinBackoff: time.Minute}
	synctest.Test(t, func(t *testing.T) {
		d, err := newDialer("cpg", cfg)
		require.NoError(t, err)
		d.lost(0)
		ctx, cancel := d.outage(t.Context())
		defer cancel()
		_, err = d.connect(ctx, nil)
		assert.ErrorIs(t, err, ipc.ErrGaveUp)
		assert.ErrorContains(t, err, "nothing listens")
	})
}

func TestAPauseDoesNotCountTowardAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, err := newDialer("cpg", &ipc.Config{GiveUpAfter: 3 * time.Second})
		require.NoError(t, err)
		start := time.Now()
		ctx, cancel := d.outage(t.Context())
		defer cancel()
		for range 2 {
			time.Sleep(time.Second)
			resume := pauseOutage(ctx)
			time.Sleep(time.Minute)
			resume()
		}
		<-ctx.Done()
		assert.Equal(t, 2*time.Minute+3*time.Second, time.Since(start))
		assert.ErrorIs(t, d.ended(ctx, nil), ipc.ErrGaveUp)
	})
}

func TestDurationsTooShortToBeMeantAreRaised(t *testing.T) {
	d, err := newDialer("cpg", &ipc.Config{MinBackoff: 1, MaxBackoff: 1, GiveUpAfter: 1, StallTimeout: 1})
	require.NoError(t, err)
	const floor = 10 * time.Millisecond
	assert.Equal(t, []time.Duration{floor, floor, floor, 10 * floor},
		[]time.Duration{d.cfg.MinBackoff, d.cfg.MaxBackoff, d.cfg.GiveUpAfter, d.cfg.StallTimeout})

	synctest.Test(t, func(t *testing.T) {
		d, err := newDialer("cpg", &ipc.Config{MinBackoff: 1})
		require.NoError(t, err)
		for range 20 {
			d.backOff()
		}
		assert.Greater(t, time.Until(d.retryAt), 350*time.Millisecond, "the pause does not grow")
	})
}
