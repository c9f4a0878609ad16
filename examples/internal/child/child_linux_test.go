package child

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// groupScript is a command with a child, both of which ignore SIGTERM and SIGHUP.
const groupScript = `trap '' TERM HUP; sleep 300 & echo $$ $!; read -r _; exit 7`

const asParent = "CHILD_TEST_AS_PARENT"

func TestMain(m *testing.M) {
	if os.Getenv(asParent) != "" {
		syscall.CloseOnExec(3)
		p, err := Command{Args: []string{"sh", "-c", groupScript}, Stdin: os.Stdin, Stdout: os.Stdout, Hold: os.NewFile(3, "hold")}.Start()
		if err != nil {
			panic(err)
		}
		os.Exit(p.Wait())
	}
	m.Run()
}

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	require.NoError(t, r.SetReadDeadline(time.Now().Add(await.Timeout)))
	return r, w
}

func readPIDs(t *testing.T, r io.Reader) (leader, other int) {
	_, err := fmt.Fscan(bufio.NewReader(r), &leader, &other)
	require.NoError(t, err)
	return leader, other
}

func TestTheWholeGroupIsDeadWhenTheCommandIsDone(t *testing.T) {
	for _, status := range []int{7, 128 + int(syscall.SIGKILL)} {
		stdin, stdinWriter := pipe(t)
		output, stdout := pipe(t)
		p, err := Command{Args: []string{"sh", "-c", groupScript}, Stdin: stdin, Stdout: stdout}.Start()
		require.NoError(t, err)
		leader, other := readPIDs(t, output)
		assert.Equal(t, leader, p.PID())
		if status == 7 {
			require.NoError(t, stdinWriter.Close())
		} else {
			await.Result(t, p.Kill)
		}
		assert.Equal(t, status, await.Result(t, p.Wait))
		assert.False(t, clitest.Alive(other))
	}
}

func TestTheGroupDiesWithItsParentAndBeforeTheHeldFileCloses(t *testing.T) {
	stdin, _ := pipe(t)
	output, stdout := pipe(t)
	held, hold := pipe(t)
	parent := testenv.Isolate(exec.CommandContext(await.Context(t), self), asParent+"=1")
	parent.Stdin, parent.Stdout, parent.ExtraFiles = stdin, stdout, []*os.File{hold}
	require.NoError(t, parent.Start())
	require.NoError(t, hold.Close())
	leader, other := readPIDs(t, output)

	require.NoError(t, syscall.Kill(-parent.Process.Pid, syscall.SIGKILL))
	require.Error(t, await.Result(t, parent.Wait))
	_, err := io.ReadAll(held)
	require.NoError(t, err)
	assert.False(t, clitest.Alive(leader) || clitest.Alive(other))
}

func TestATerminalStopsNeitherTheCommandNorItsParent(t *testing.T) {
	parent := testenv.Isolate(exec.CommandContext(await.Context(t), self), asParent+"=1")
	stdin, stdinWriter := pipe(t)
	output, stdout := pipe(t)
	parent.Stdin, parent.Stdout, parent.ExtraFiles = stdin, stdout, []*os.File{stdout}
	require.NoError(t, parent.Start())
	defer func() { _ = parent.Process.Kill() }()
	leader, _ := readPIDs(t, output)

	require.NoError(t, parent.Process.Signal(syscall.SIGTSTP))
	require.NoError(t, syscall.Kill(-leader, syscall.SIGTTIN))
	require.NoError(t, syscall.Kill(-leader, syscall.SIGTTOU))
	require.NoError(t, stdinWriter.Close())
	await.Until(t, "both have ended", func() bool { return !clitest.Alive(parent.Process.Pid) })
	assert.EqualError(t, await.Result(t, parent.Wait), "exit status 7")
}

func TestTheCommandGetsItsArgumentsAndEnvironmentUnchanged(t *testing.T) {
	t.Setenv("odd.name", "outer")
	output, stdout := pipe(t)
	p, err := Command{Args: []string{"printenv", "odd.name", "TWO"}, Env: []string{"TWO=a b"}, Stdout: stdout}.Start()
	require.NoError(t, err)
	assert.Zero(t, await.Result(t, p.Wait))
	require.NoError(t, stdout.Close())
	text, err := io.ReadAll(output)
	require.NoError(t, err)
	assert.Equal(t, "outer\na b\n", string(text))

	_, err = Command{Args: []string{"no-such-program"}}.Start()
	assert.ErrorIs(t, err, exec.ErrNotFound)
}
