package contracts

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

const pausedEnv = "COROSYNC_TEST_PAUSED_PROGRAM"

// reportStalls is the program that is paused. It prints its log and what it is
// told, up to the end of its first stall.
func reportStalls(dir string) {
	ctx := context.Background()
	config := ipc.Config{SocketDir: dir, Logger: slog.New(slog.NewTextHandler(os.Stdout, nil))}
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: config})
	if err == nil {
		err = w.WaitQuorate(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
	quorate := w.WhileQuorate(ctx)
	g, err := cpg.Join(ctx, "paused", &cpg.Config{IPC: config})
	for e := (cpg.Event{}); err == nil && e.Kind != cpg.Resumed; {
		e, err = g.Next(ctx)
		fmt.Println(e.Kind, errors.Is(e.Err, ipc.ErrStalled), e.Err)
	}
	<-quorate.Done()
	fmt.Println("quorum", errors.Is(context.Cause(quorate), ipc.ErrStalled), context.Cause(quorate))
	if err := errors.Join(err, g.Close(), w.Close()); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func TestAPausedProgramDoesNotBlameTheDaemon(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	cmd := exec.CommandContext(await.Context(t), os.Args[0])
	cmd.Env, cmd.Stderr = []string{pausedEnv + "=" + node.IPC().SocketDir}, os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var told []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		told = append(told, lines.Text())
		if strings.HasPrefix(lines.Text(), "connected") {
			require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP))
			time.Sleep(3 * time.Second) // This is the fault, and not a wait.
			require.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
		}
	}
	require.NoError(t, cmd.Wait())
	text := strings.Join(told, "\n")
	assert.Contains(t, text, "stalled true cpg connection: this program was not running")
	assert.Contains(t, text, "quorum true quorum watch: this program was not running")
	assert.NotContains(t, text, "corosync is not answering")
}
