package contracts

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// The tests in this file change the default logger, so they do not run in parallel.

type opener func(context.Context, ipc.Config) (io.Closer, error)

// openers returns a way to open each kind of handle that waits for the daemon.
func openers() map[string]opener {
	all := map[string]opener{
		"lock": func(ctx context.Context, c ipc.Config) (io.Closer, error) {
			return lock.Join(ctx, "l", &lock.Config{IPC: c})
		},
		"cpg client":        func(ctx context.Context, c ipc.Config) (io.Closer, error) { return cpg.Open(ctx, &c) },
		"quorum client":     func(ctx context.Context, c ipc.Config) (io.Closer, error) { return quorum.Open(ctx, &c) },
		"votequorum client": func(ctx context.Context, c ipc.Config) (io.Closer, error) { return votequorum.Open(ctx, &c) },
		"cfg client":        func(ctx context.Context, c ipc.Config) (io.Closer, error) { return cfg.Open(ctx, &c) },
		"cmap client":       func(ctx context.Context, c ipc.Config) (io.Closer, error) { return cmap.Open(ctx, &c) },
		"stats client":      func(ctx context.Context, c ipc.Config) (io.Closer, error) { return cmap.OpenStats(ctx, &c) },
	}
	for name, open := range streams {
		all[name] = func(ctx context.Context, c ipc.Config) (io.Closer, error) { return open(ctx, c) }
	}
	return all
}

// defaultLog collects the default logger's records of all levels, until the test ends.
func defaultLog(t *testing.T) *await.Log {
	log, before := new(await.Log), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

func TestWithoutALoggerEveryHandleSaysOnceWhatItWaitsFor(t *testing.T) {
	for name, open := range openers() {
		t.Run(name, func(t *testing.T) {
			log := defaultLog(t)
			_, err := open(log.UntilNext(t, "waiting for corosync"), ipc.Config{SocketDir: t.TempDir()})
			require.ErrorIs(t, err, context.Canceled)
			assert.Regexp(t, `^\S+ level=WARN msg="waiting for corosync" .*nothing listens.*\n$`, log.String())
		})
	}
}

func TestASpaceSaysSoIfOnlyALaterConnectionHasToWait(t *testing.T) {
	log, config := defaultLog(t), *ipctest.Start(t, &ipctest.Config{Simulated: true}).Node(1).IPC()
	require.NoError(t, os.Remove(filepath.Join(config.SocketDir, "cmap")))
	_, err := lock.Join(log.UntilNext(t, "waiting for corosync"), "l", &lock.Config{IPC: config})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestWithoutALoggerEachLostConnectionIsToldOnceAndItsReturnIsNot(t *testing.T) {
	node, ctx := testcluster.Start(t, nil).Node(1), await.Context(t)
	s := testutil.Closing(lock.Join(ctx, "l", &lock.Config{IPC: testcluster.Patient(node)}))(t)
	require.NoError(t, testutil.ErrorOf(s.Lock(ctx, "before", lock.Exclusive)))
	log := defaultLog(t)
	require.NoError(t, node.Restart())
	await.Until(t, "a lock is granted again", func() bool { return testutil.ErrorOf(s.Lock(ctx, "after", lock.Exclusive)) == nil })
	require.NoError(t, s.Close())

	// The space's view has these two connections. Its others are silent.
	assert.ElementsMatch(t, []string{`lost the connection to corosync" service=cpg`, `lost the connection to corosync" service=quorum`},
		regexp.MustCompile(`lost the connection to corosync" service=\w+`).FindAllString(log.String(), -1))
	assert.Equal(t, strings.Count(log.String(), "\n"), strings.Count(log.String(), "level=WARN"), log.String())
}

func TestAHealthyProgramLogsNothing(t *testing.T) {
	cluster, ctx := testcluster.Start(t, &ipctest.Config{Nodes: 3}), await.Context(t)
	log := defaultLog(t)
	var opened []io.Closer
	for _, node := range cluster.Nodes() {
		for name, open := range openers() {
			h, err := open(ctx, testcluster.Patient(node))
			opened = append(opened, testutil.Closing(h, err)(t))
			switch h := h.(type) {
			case *lock.Space:
				held, err := h.Lock(ctx, node.Name(), lock.Exclusive)
				require.NoError(t, err, name)
				held.Unlock() // To close with a lock is a crash, which is logged.
			case *view.Group:
				go func() { // It ends with the group.
					for e := range h.Events(ctx) {
						if e.Kind == view.Exchange {
							_ = h.HandOver(e.View.ID, nil)
						}
					}
				}()
			case *cpg.Group:
				require.NoError(t, h.SendConfirmed(ctx, []byte("text")), name)
			case *quorum.Watcher:
				require.NoError(t, h.WaitQuorate(ctx), name)
			}
		}
	}
	// An idle program's wait for an event is not one to report.
	c := testutil.Closing(ipc.Dial(ctx, "cpg", cluster.Node(1).IPC()))(t)
	require.ErrorIs(t, testutil.ErrorOf(c.Recv(await.Within(t, wait.FirstReport+200*time.Millisecond))), context.DeadlineExceeded)
	for i, h := range opened {
		if h, ok := h.(interface{ Leave(context.Context) error }); ok && i < len(opened)/3 {
			require.NoError(t, h.Leave(ctx))
		}
		require.NoError(t, h.Close())
	}
	assert.Empty(t, await.WithoutDelays(log.String()))
}
