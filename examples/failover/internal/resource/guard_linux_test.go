package resource

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// runDaemon starts the services of its argument. It then takes each line of input
// as the length of a lease, and answers with the pid of the last command.
func runDaemon() {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	var services []*config.Service
	must(json.Unmarshal([]byte(os.Args[1]), &services))
	h, err := NewHost(os.Getenv(asDaemon), slog.Default())
	must(err)
	var g *Group
	for _, s := range services {
		g = h.NewGroup(s)
		for ctx := context.Background(); ; must(g.Stop(ctx)) {
			if h.Renew(time.Now().Add(3 * time.Second)); g.Start(ctx, ctx, 7) == nil {
				break
			}
		}
	}
	h.Suspend()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println(g.PID()) {
		if lease, err := time.ParseDuration(lines.Text()); err == nil {
			h.Renew(time.Now().Add(lease))
		}
	}
	h.Close()
	os.Exit(0)
}

// A daemon is a process that has started services, and is then suspended.
type daemon struct {
	*exec.Cmd
	t       *testing.T
	input   io.WriteCloser
	output  io.Reader
	command int
}

func (n *node) daemon(services ...*config.Service) *daemon {
	text, err := json.Marshal(services)
	require.NoError(n.t, err)
	d := &daemon{Cmd: exec.Command(self, string(text)), t: n.t}
	d.Env, d.Stderr = append(os.Environ(), asDaemon+"="+n.dir), os.Stderr
	d.input, _ = d.StdinPipe()
	d.output, _ = d.StdoutPipe()
	require.NoError(n.t, d.Start())
	n.t.Cleanup(func() { _, _ = d.Process.Kill(), d.Wait() })
	d.renew("")
	return d
}

func (d *daemon) renew(lease string) {
	fmt.Fprintln(d.input, lease)
	_, err := fmt.Fscanln(d.output, &d.command)
	require.NoError(d.t, err)
}

func descendants(pid int) (all []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, file := range files {
		for word := range strings.FieldsSeq(read(file)) {
			child, _ := strconv.Atoi(word)
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

func (d *daemon) guards() (guards []int) {
	for _, pid := range descendants(d.Process.Pid) {
		if read("/proc", strconv.Itoa(pid), "cmdline") == guardName+"\x00" {
			guards = append(guards, pid)
		}
	}
	return guards
}

func (d *daemon) freezeAll() {
	for _, pid := range append(descendants(d.Process.Pid), d.Process.Pid) {
		_ = syscall.Kill(pid, syscall.SIGSTOP) // It may have ended.
	}
}

func awaitEnd(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		await.Until(t, "the process has ended", func() bool { return !testenv.Alive(pid) })
	}
}

func TestOneGuardStopsAllServicesOfADeadDaemonAndIsItselfReplaced(t *testing.T) {
	if !wired(t) {
		return
	}
	n := newNode(t)
	web := service("web", n.fake("web"))
	web.With = "db"
	d := n.daemon(service("db", n.fake("db")), web, service("other", n.fake("other")), service("ip", floating("10.77.0.50/24", "")))
	d.renew("1h")
	first := d.guards()
	require.Len(t, first, 1)
	require.NoError(t, syscall.Kill(first[0], syscall.SIGKILL))
	var second []int
	await.Until(t, "it is replaced, and has the claims", func() bool {
		second = d.guards()
		return len(second) == 1 && second[0] != first[0] && strings.Count(sh(t, fmt.Sprintf("ls -l /proc/%d/fd || :", second[0])), "socket:") >= 6
	})

	n.set("hang", "web.stop", "")
	require.NoError(t, d.Process.Kill())
	await.Until(t, "the independent ones are being stopped", func() bool { return strings.Count(n.actions(), "stop") == 2 })
	assert.Empty(t, shown(t, "10.77.0.50"))
	assert.NotContains(t, n.actions(), "stop db")
	g := n.group(web)
	_, err := g.Probe(n.ctx)
	assert.ErrorContains(t, err, "another process")
	n.unset("hang", "web.stop")
	awaitEnd(t, second...)
	assert.Regexp(t, "stop db$", n.actions())
	n.expect(Stopped, g)
}

func TestCommandsAndAddressesEndWithTheLeaseWhileAllProcessesAreFrozen(t *testing.T) {
	if !wired(t) {
		return
	}
	d := newNode(t).daemon(service("s", floating("10.77.0.50/24", ""), shell("setsid sleep 300 & exec sleep 300")))
	assert.Empty(t, d.guards())
	await.Until(t, "it has forked", func() bool { return len(descendants(d.command)) == 1 })
	tree := append(descendants(d.command), d.command)
	d.renew("1900ms")
	await.Until(t, "the address is not permanent", func() bool { return !strings.Contains(shown(t, "10.77.0.50"), "forever") })
	d.freezeAll()
	awaitEnd(t, tree...)
	await.Until(t, "the address is gone", func() bool { return shown(t, "10.77.0.50") == "" })
	assert.True(t, testenv.Alive(d.Process.Pid))
}

func TestTheGuardKillsADaemonPastItsLeaseOnlyIfThatIsFrozen(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	runs, maintained := n.daemon(service("runs", n.fake("runs"))), n.daemon(service("maintained", n.fake("maintained"), shell("exec sleep 300")))
	runs.renew("0s")
	require.NoError(t, maintained.Process.Signal(syscall.SIGSTOP))
	frozen := n.daemon(service("frozen", n.fake("frozen")))
	guards := frozen.guards()
	frozen.renew("3s")
	frozen.freezeAll()
	awaitEnd(t, append(guards, frozen.Process.Pid)...)
	assert.NoFileExists(t, n.file("up", "frozen"))
	runs.renew("")
	assert.True(t, testenv.Alive(maintained.command))

	guards = maintained.guards()
	require.NoError(t, maintained.Process.Kill())
	awaitEnd(t, append(guards, maintained.command)...)
	assert.FileExists(t, n.file("up", "maintained"))

	guards = runs.guards()
	require.NoError(t, runs.input.Close()) // It closes its host with a group that is active.
	awaitEnd(t, guards...)
	assert.NoFileExists(t, n.file("up", "runs"))
}
