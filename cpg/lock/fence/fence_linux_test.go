package fence

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// asHolder makes the test binary a holder under Process. Its argument is the daemon's directory.
const asHolder = "GO_COROSYNC_TEST_AS_HOLDER"

func TestMain(m *testing.M) {
	if os.Getenv(asHolder) == "" {
		m.Run()
		return
	}
	guard, err := Process()
	var s *lock.Space
	if err == nil {
		s, err = lock.Join(context.Background(), "g", &lock.Config{IPC: ipc.Config{SocketDir: os.Args[1]}, Guard: guard, StopTime: stopTime, Dir: os.Args[2]})
	}
	if err == nil {
		err = s.Do(context.Background(), "x", lock.Exclusive, func(ctx context.Context, _ *lock.Held) error {
			fmt.Println("holding")
			<-ctx.Done()
			return nil
		})
		time.Sleep(2 * stopTime) // The guard would have fired by now.
	}
	fmt.Println(err)
}

const stopTime = time.Second

func join(t *testing.T, n *ipctest.Node, cfg lock.Config) *lock.Space {
	cfg.IPC, cfg.Dir = *n.IPC(), t.TempDir()
	return testutil.Closing(lock.Join(await.Context(t), "g", &cfg))(t)
}

func holderCommand(t *testing.T, n *ipctest.Node) *exec.Cmd {
	return testenv.Isolate(exec.CommandContext(await.Context(t), testenv.Self(t), n.IPC().SocketDir, t.TempDir()), asHolder+"=1", "GORACE=atexit_sleep_ms=0")
}

func startHolder(t *testing.T, n *ipctest.Node) *exec.Cmd {
	cmd := holderCommand(t, n)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	require.Equal(t, "holding\n", line)
	return cmd
}

func TestProcessKillsAStoppedHolderBeforeTheNextGrant(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	heir := join(t, c.Node(2), lock.Config{})
	holder := startHolder(t, c.Node(1))
	require.NoError(t, holder.Process.Signal(syscall.SIGSTOP))
	_, err := heir.Lock(await.Context(t), "x", lock.Exclusive)
	require.NoError(t, err)
	assert.False(t, testenv.Alive(holder.Process.Pid))
	assert.ErrorContains(t, holder.Wait(), "killed")
}

func TestProcessSparesAHolderThatStopsInTime(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	holder := startHolder(t, n)
	require.NoError(t, n.Kill())
	assert.NoError(t, holder.Wait())
}

func TestProcessRefusesToBePid1(t *testing.T) {
	testcluster.NeedsCorosync(t) // and so namespaces
	cmd := holderCommand(t, testcluster.Simulate(t, 1).Node(1))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID}
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "pid 1 ignores the signal")
}

// fenceNode2 has a holder on node 2 crash, and returns the outcome of the first call.
func fenceNode2(t *testing.T, fence func(context.Context, ipc.NodeID) error) error {
	c, events := testcluster.Simulate(t, 2), make(chan lock.Event, 100)
	survivor := join(t, c.Node(1), lock.Config{Fence: fence, Events: events})
	victim := join(t, c.Node(2), lock.Config{})
	_, err := victim.Lock(await.Context(t), "x", lock.Exclusive)
	require.NoError(t, err)
	require.NoError(t, victim.Close())
	for {
		if e := await.Recv(t, events); e.Kind == lock.Fenced || e.Kind == lock.FenceFailed {
			require.NoError(t, survivor.Close())
			return e.Err
		}
	}
}

func TestCommandGetsTheNodeAndItsStatusCounts(t *testing.T) {
	assert.NoError(t, fenceNode2(t, Command(`test "$LOCKD_NODE $LOCKD_NODE_NAME" = "2 node2"`)))
	assert.EqualError(t, Command("exit 3")(t.Context(), 1), "the command exited with 3")
	assert.ErrorIs(t, Command(" ")(t.Context(), 1), ipc.ErrInvalid)
}

func TestACommandThatHangsIsKilledWithItsGroupAndGetsTwiceTheTime(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	result := await.Background(func() error { return Command("sleep 300 & echo $! >"+file+"; wait")(ctx, 1) })
	var pid int
	await.Until(t, "it has a child", func() bool {
		text, _ := os.ReadFile(file)
		_, err := fmt.Sscanf(string(text), "%d\n", &pid)
		return err == nil
	})
	cancel()
	assert.ErrorIs(t, result(), context.Canceled)
	await.Until(t, "the child is dead", func() bool { return !testenv.Alive(pid) })

	r := &runner{firstLimit: 10 * time.Millisecond}
	for _, limit := range []string{"10ms", "20ms", "40ms"} {
		assert.ErrorContains(t, r.run(context.Background(), 1, exec.Command("sleep", "300")), "within "+limit)
	}
}

func TestAgentSwitchesOffWhateverActionTheSettingsHave(t *testing.T) {
	const program = "/usr/sbin/fence_dummy"
	testcluster.NeedsCorosync(t) // and so the other packages
	power := filepath.Join(t.TempDir(), "power")
	require.NoError(t, os.WriteFile(power, []byte("on"), 0o600))
	require.NoError(t, fenceNode2(t, Agent(program, map[string]map[string]string{"node2": {"action": "status", "status_file": power}})))
	state, err := os.ReadFile(power)
	require.NoError(t, err)
	assert.Equal(t, "off", string(state))

	assert.ErrorContains(t, fenceNode2(t, Agent(program, nil)), `no settings for node 2, whose name is "node2"`)
	for _, bad := range []map[string]string{{"password": "secret\naction=status"}, {"action ": "status"}, {"help": "1"}} {
		_, err := agentInput(bad)
		require.ErrorIs(t, err, ipc.ErrInvalid)
		assert.NotContains(t, err.Error(), "secret")
	}
}

// A fakeDevice grants even timeouts from 2 to 6 s.
type fakeDevice struct {
	mu       sync.Mutex
	pingedAt time.Time
	timeout  time.Duration
	latest   time.Time // when a crash can have made it fire
}

func (d *fakeDevice) ping(seconds int) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if seconds < 2 || seconds > 6 {
		return 0, syscall.EINVAL
	}
	seconds += seconds % 2
	d.pingedAt, d.timeout = time.Now(), time.Duration(seconds)*time.Second
	d.latest = d.pingedAt.Add(2 * d.timeout)
	return seconds, nil
}

func (d *fakeDevice) disarm() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timeout = 0
	return nil
}

func TestAWatchdogsTimeoutAllowsForThePingOfACrash(t *testing.T) {
	d := new(fakeDevice)
	w := &watchdog{open: func() (device, error) { return d, nil }}
	require.NoError(t, w.findShortest())
	assert.Equal(t, 5*time.Second, w.Delay())
	for left, want := range map[time.Duration]time.Duration{time.Hour: 6 * time.Second, 6 * time.Second: 4 * time.Second, 0: 2 * time.Second} {
		deadline := time.Now().Add(left)
		require.NoError(t, w.Arm(deadline))
		d.mu.Lock()
		assert.LessOrEqual(t, d.timeout, want)
		assert.Positive(t, d.timeout)
		assert.False(t, d.latest.After(deadline.Add(w.Delay())))
		d.mu.Unlock()
		require.NoError(t, w.Disarm())
		assert.Zero(t, d.timeout)
	}
}

func TestWatchdogRefusesAFileThatIsNoDevice(t *testing.T) {
	file := filepath.Join(t.TempDir(), "watchdog")
	_, err := Watchdog(file)
	assert.ErrorIs(t, err, os.ErrNotExist)
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err = Watchdog(file)
	assert.ErrorContains(t, err, "not a device")
}
