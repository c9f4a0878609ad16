package child

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// treeScript prints the ids of four processes that ignore SIGTERM: itself, one in
// its group, one in another group, and an orphan in another session. It exits when
// its input ends.
const treeScript = `trap '' TERM HUP
leaf='trap "" TERM; echo $$; exec sleep 300'
echo $$
sh -c "$leaf" &
timeout 300 sh -c "$leaf" &
(setsid sh -c "$leaf" &)
read -r _; exit 7`

const asParent, killed = "CHILD_TEST_AS_PARENT", 128 + int(syscall.SIGKILL)

func TestMain(m *testing.M) {
	if mode := os.Getenv(asParent); mode != "" {
		syscall.CloseOnExec(3)
		p, err := Command{
			Args: []string{"sh", "-c", treeScript}, Stdin: os.Stdin, Stdout: os.Stdout,
			Hold: os.NewFile(3, "hold"), Grace: time.Hour, Foreground: mode == "foreground",
		}.Start()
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

func readPIDs(t *testing.T, r io.Reader, n int) []int {
	pids, lines := make([]int, n), bufio.NewReader(r)
	for i := range pids {
		_, err := fmt.Fscanln(lines, &pids[i])
		require.NoError(t, err)
	}
	return pids
}

// A script is a command that has printed the ids of its processes.
type script struct {
	*Process
	pids  []int
	stdin *os.File
}

func startScript(t *testing.T, c Command, text string, processes int) (s script) {
	var output *os.File
	c.Args = []string{"sh", "-c", text}
	c.Stdin, s.stdin = pipe(t)
	output, c.Stdout = pipe(t)
	p, err := c.Start()
	require.NoError(t, err)
	t.Cleanup(func() { await.Result(t, p.Kill) })
	s.Process, s.pids = p, readPIDs(t, output, processes)
	return s
}

func (s script) supervisors() (inner, outer int) {
	_, inner = readStat(s.PID())
	_, outer = readStat(inner)
	return inner, outer
}

func TestTheWholeTreeHasEndedWhenTheCommandIsDone(t *testing.T) {
	for name, test := range map[string]struct {
		end    func(s script, inner, outer int) error
		status int
	}{
		"it exits":                      {func(s script, _, _ int) error { return s.stdin.Close() }, 7},
		"it is stopped":                 {func(s script, _, _ int) error { s.Stop(); s.Stop(); return nil }, killed},
		"it is killed":                  {func(s script, _, _ int) error { await.Result(t, s.Kill); return nil }, killed},
		"its inner supervisor dies":     {func(_ script, inner, _ int) error { return syscall.Kill(inner, syscall.SIGKILL) }, killed},
		"its outer supervisor dies":     {func(_ script, _, outer int) error { return syscall.Kill(outer, syscall.SIGKILL) }, killed},
		"its supervisors get a SIGTERM": {terminateSupervisorsAndExit, 7},
	} {
		t.Run(name, func(t *testing.T) {
			s := startScript(t, Command{Grace: 10 * time.Millisecond}, treeScript, 4)
			assert.Equal(t, s.pids[0], s.PID())
			inner, outer := s.supervisors()
			require.NoError(t, test.end(s, inner, outer))
			assert.Equal(t, test.status, await.Result(t, s.Wait))
			assert.False(t, slices.ContainsFunc(s.pids, testenv.Alive))
			assert.Equal(t, test.status == 7, s.LeftBehind())
			assert.NoError(t, s.Err())
		})
	}
}

func terminateSupervisorsAndExit(s script, inner, outer int) error {
	_, _ = syscall.Kill(inner, syscall.SIGTERM), syscall.Kill(outer, syscall.SIGTERM)
	return s.stdin.Close()
}

func TestTheDeathOfBothSupervisorsIsReported(t *testing.T) {
	s := startScript(t, Command{}, `echo $$; exec sleep 300`, 1)
	inner, outer := s.supervisors()
	require.NoError(t, syscall.Kill(outer, syscall.SIGSTOP))
	await.Until(t, "it has stopped", func() bool { state, _ := readStat(outer); return state == "T" })
	require.NoError(t, syscall.Kill(inner, syscall.SIGKILL))
	require.NoError(t, syscall.Kill(outer, syscall.SIGKILL))
	assert.ErrorIs(t, await.Result(t, s.Err), ErrUnsupervised)
	await.Until(t, "the command itself is dead", func() bool { return !testenv.Alive(s.PID()) })
}

func TestTheGraceCoversProcessesThatOutliveTheCommand(t *testing.T) {
	// The worker finishes when it has got SIGTERM and its input has ended.
	file := filepath.Join(t.TempDir(), "finished")
	s := startScript(t, Command{Grace: time.Hour, Env: []string{"FILE=" + file}},
		`setsid sh -c 'trap "read -r _; touch $FILE; exit" TERM; echo $$; while :; do sleep 0.01; done'; exit`, 1)
	s.Stop()
	await.Until(t, "the command has ended", func() bool { return !testenv.Alive(s.PID()) })
	require.NoError(t, s.stdin.Close())
	assert.Equal(t, 128+int(syscall.SIGTERM), await.Result(t, s.Wait))
	assert.FileExists(t, file)
	assert.False(t, s.LeftBehind())
}

func TestADaemonLivesOnOnlyIfItsCommandExitsByItself(t *testing.T) {
	const text = `setsid sleep 300 & echo $!; read -r _; exit 0`
	s := startScript(t, Command{Daemonizes: true}, text, 1)
	require.NoError(t, s.stdin.Close())
	assert.True(t, await.Result(t, s.LeftBehind))
	assert.Zero(t, s.Kill())
	require.True(t, testenv.Alive(s.pids[0]))
	require.NoError(t, syscall.Kill(s.pids[0], syscall.SIGKILL))

	s = startScript(t, Command{Daemonizes: true}, text, 1)
	await.Result(t, s.Kill)
	assert.False(t, testenv.Alive(s.pids[0]))
}

func TestTheTreeDiesWithItsParentAndBeforeTheHeldFileCloses(t *testing.T) {
	for _, mode := range []string{"foreground", "background"} {
		stdin, _ := pipe(t)
		output, stdout := pipe(t)
		held, hold := pipe(t)
		parent := testenv.Isolate(exec.CommandContext(await.Context(t), self), asParent+"="+mode)
		parent.Stdin, parent.Stdout, parent.ExtraFiles = stdin, stdout, []*os.File{hold}
		require.NoError(t, parent.Start())
		require.NoError(t, hold.Close())
		pids := readPIDs(t, output, 4)

		require.NoError(t, syscall.Kill(-parent.Process.Pid, syscall.SIGKILL))
		require.Error(t, await.Result(t, parent.Wait))
		_, err := io.ReadAll(held)
		require.NoError(t, err)
		assert.False(t, slices.ContainsFunc(pids, testenv.Alive), mode)
	}
}

func TestTheCommandGetsItsArgumentsAndEnvironmentUnchanged(t *testing.T) {
	t.Setenv("odd.name", "outer")
	t.Setenv("TWO", "replaced")
	output, stdout := pipe(t)
	p, err := Command{Args: []string{"printenv", "odd.name", "TWO"}, Env: []string{"TWO=a \xff"}, Stdout: stdout}.Start()
	require.NoError(t, err)
	assert.Zero(t, await.Result(t, p.Wait))
	assert.False(t, p.LeftBehind())
	require.NoError(t, stdout.Close())
	text, err := io.ReadAll(output)
	require.NoError(t, err)
	assert.Equal(t, "outer\na \xff\n", string(text))
}

func TestACommandThatCannotStartIsAnError(t *testing.T) {
	_, err := Command{Args: []string{"no-such-program"}}.Start()
	assert.ErrorIs(t, err, exec.ErrNotFound)
	_, err = Command{Args: []string{"true", "\x00"}}.Start()
	assert.EqualError(t, err, "starting true: invalid argument")
}
