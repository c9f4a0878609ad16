package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	// password fails a test if any process prints it.
	password = "open-sesame"
	// A busy machine does not change a ring with this token timeout, but a lease is long.
	steadyToken = 5 * time.Second
)

// A setup describes a rig's cluster. The zero value has three nodes, and a token timeout of 2 s.
type setup struct {
	nodes    int
	token    time.Duration
	settings map[string]string
}

// A rig runs failover on a real cluster. It fails the test if anything is noted in its file
// "overlaps", as the agent Fake, the script in once and the web server do when they run twice.
type rig struct {
	*machines
	tb testing.TB
	// dir has the files of its agents and commands, and name is that of its service if it has only one.
	dir, name string
	// daemons has the last one that was started on each node.
	daemons map[ipc.NodeID]*testenv.Process
	// ownBinary runs the daemons from the test binary, which has the fake watchdog, and perhaps the race detector.
	ownBinary bool
	seen      int // lines of the file "log"
}

// clusters bounds the rigs of the tests that run at once, so that they do not starve each other.
var clusters = make(chan struct{}, 6)

func newRig(tb testing.TB, s setup) *rig {
	testcluster.NeedsCorosync(tb)
	if _, isTest := tb.(*testing.T); isTest {
		clusters <- struct{}{}
		tb.Cleanup(func() { <-clusters })
	}
	_, err := build()
	require.NoError(tb, err)
	dir := testenv.TempDir(tb)
	return rigOn(tb, s.start(tb), dir)
}

// start returns a cluster with one more node, which has the network and runs no corosync.
func (s setup) start(tb testing.TB) *ipctest.Cluster {
	count := cmp.Or(s.nodes, 3)
	config := &ipctest.Config{Nodes: count + 1, Settings: map[string]string{"totem.token": fmt.Sprint(cmp.Or(s.token, 2*time.Second).Milliseconds())}}
	if _, timed := tb.(*testing.B); !timed { // This saves processor time: the token rests soon after a message.
		config.Settings["totem.seqno_unchanged_const"] = "2"
	}
	maps.Copy(config.Settings, s.settings)
	for i := range config.Nodes {
		config.Down = append(config.Down, ipc.NodeID(i+1))
	}
	c := testcluster.Start(tb, config)
	require.NoError(tb, c.Reconfigure(map[string]string{fmt.Sprint("nodelist.node.", count): ""}))
	return c
}

// rigOn takes such a cluster, and an empty directory.
func rigOn(tb testing.TB, c *ipctest.Cluster, dir string) *rig {
	ocf := filepath.Join(dir, "ocf")
	require.NoError(tb, os.CopyFS(ocf, os.DirFS("testdata")))
	require.NoError(tb, os.Symlink("/usr/lib/ocf/lib", ocf+"/lib"))
	require.NoError(tb, os.Symlink("/usr/lib/ocf/resource.d/heartbeat", ocf+"/resource.d/heartbeat"))

	count := len(c.Nodes()) - 1
	m := &machines{Cluster: c, outside: c.Nodes()[count], root: dir}
	for _, n := range c.Nodes()[:count] {
		m.ids = append(m.ids, n.ID())
	}
	m.start(tb)
	r := &rig{machines: m, tb: tb, dir: dir, daemons: map[ipc.NodeID]*testenv.Process{}}
	r.rejoin()
	r.forbidOverlaps()
	return r
}

// sub returns a rig for a subtest with one service, which has a directory of its own.
func (r *rig) sub(tb testing.TB, name string) *rig {
	s := &rig{machines: r.machines, tb: tb, dir: r.path(name), name: name, daemons: maps.Clone(r.daemons)}
	require.NoError(tb, os.MkdirAll(s.dir, 0o700))
	s.forbidOverlaps()
	return s
}

func (r *rig) forbidOverlaps() {
	r.tb.Cleanup(func() { assert.Empty(r.tb, r.lines("overlaps"), "something has run twice") })
}

// rejoin heals the network, starts each corosync that does not run, and waits for the ring.
func (r *rig) rejoin() {
	r.tb.Helper()
	require.NoError(r.tb, r.Heal())
	for _, id := range r.ids {
		wasOff := r.Node(id).Context().Err() != nil
		if r.Node(id).PID() == 0 {
			require.NoError(r.tb, r.Node(id).Restart())
		}
		if wasOff { // The lock space tells a reboot by the kernel's id for it.
			r.shell(id, "cd /proc/sys/kernel/random; new=$(mktemp -p /run); cat uuid >$new; mount -n --bind $new boot_id")
		}
	}
	require.NoError(r.tb, r.WaitMembers(await.Context(r.tb), r.ids...))
}

// others returns all nodes but one.
func (r *rig) others(id ipc.NodeID) []ipc.NodeID {
	return slices.DeleteFunc(slices.Clone(r.ids), func(other ipc.NodeID) bool { return other == id })
}

// once notes an overlap unless it is the only one of its script in a directory.
const once = `exec 9>once; flock -n 9 || echo $node >>overlaps`

// expand replaces the words of a file or a command line:
//
//	@dir       the rig's directory
//	@name      its service
//	@sh        the start of a script that runs in that directory, with its node's name in $node
//	@once      the script once
//	@fake(ID)  a resource of the agent Fake
//	@fence     a fence command, and @watchdog a device, which switch the node off
//	@test      the test binary, for its helpers
func (r *rig) expand(text string) string {
	self, err := os.Executable()
	require.NoError(r.tb, err)
	text = regexp.MustCompile(`@fake\((\w+)\)`).ReplaceAllString(text, `{agent = "ocf:test:Fake", params = {dir = "@dir", id = "$1"}}`)
	return strings.NewReplacer("@dir", r.dir, "@name", r.name, "@sh", "cd "+r.dir+"; read node </proc/sys/kernel/hostname", "@once", once,
		"@fence", r.fenceCommand(), "@watchdog", r.powerDir(), "@test", self).Replace(text)
}

func (r *rig) path(file string) string { return filepath.Join(r.dir, file) }

// write makes a file appear with its whole content.
func (r *rig) write(file, content string) {
	require.NoError(r.tb, os.WriteFile(r.path("new"), []byte(r.expand(content)), 0o700))
	require.NoError(r.tb, os.Rename(r.path("new"), r.path(file)))
}

func (r *rig) remove(file string) { require.NoError(r.tb, os.Remove(r.path(file))) }

// lines returns the whole lines of a file, which need not exist.
func (r *rig) lines(file string) []string {
	text, _ := os.ReadFile(r.path(file))
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

func (r *rig) orAll(ids []ipc.NodeID) []ipc.NodeID {
	if len(ids) == 0 {
		return r.ids
	}
	return ids
}

func (r *rig) file(id ipc.NodeID) string { return fmt.Sprintf("node%d.toml", id) }

// configure writes the file of some nodes, or of all.
func (r *rig) configure(text string, ids ...ipc.NodeID) {
	for _, id := range r.orAll(ids) {
		r.write(r.file(id), text)
	}
}

// serve starts the daemons of some nodes, or of all, and waits until each is in a quorate view.
func (r *rig) serve(ids ...ipc.NodeID) {
	r.tb.Helper()
	for _, id := range r.orAll(ids) {
		r.launch(id, "serve", "-json", "-config", r.path(r.file(id)))
	}
	for _, id := range r.orAll(ids) {
		r.awaitLine(r.daemons[id].Stdout, quorateView)
	}
}

const quorateView = `^\{"kind":"view","view":\d+,"quorate":true,`

// launch starts a daemon.
func (r *rig) launch(id ipc.NodeID, args ...string) *testenv.Process {
	p := r.spawn(id, r.ownBinary, args)
	r.daemons[id] = p
	r.tb.Cleanup(func() {
		if r.tb.Failed() {
			lines := slices.Sorted(strings.Lines(timeFirst.ReplaceAllString(p.Stdout.String(), "$2 $1}") + p.Stderr.String()))
			r.tb.Logf("the failover on node%d wrote:\n%s", id, strings.Join(lines[max(0, len(lines)-200):], ""))
		}
	})
	return p
}

var timeFirst = regexp.MustCompile(`(.*),"time":"(.*)"\}`)

// stop ends the daemons of some nodes, or of all, in good order.
func (r *rig) stop(ids ...ipc.NodeID) {
	r.tb.Helper()
	for _, id := range r.orAll(ids) {
		r.daemons[id].Terminate()
	}
	for _, id := range r.orAll(ids) {
		r.requireExit(r.daemons[id], 0, "")
	}
}

// command prepares failover on a node. Unlike those of package clitest, it lasts as long as the test.
func (r *rig) command(id ipc.NodeID, ownBinary bool, args []string) *exec.Cmd {
	args = slices.Clone(args)
	for i := range args {
		args[i] = r.expand(args[i])
	}
	path, _ := build()
	cmd := testenv.Isolate(r.Node(id).Command(r.tb.Context(), path, args...))
	if ownBinary {
		cmd = clitest.Command(r.tb.Context(), r.tb, r.Node(id), args...)
	}
	cmd.Env = append(cmd.Env, "OCF_ROOT="+r.root+"/ocf", "PATH="+r.dir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func (r *rig) spawn(id ipc.NodeID, ownBinary bool, args []string) *testenv.Process {
	p := testenv.Start(r.tb, nil, func(context.Context) *exec.Cmd { return r.command(id, ownBinary, args) })
	r.tb.Cleanup(func() {
		assert.Empty(r.tb, forbidden.FindAllString(p.Stdout.String()+p.Stderr.String(), 3), "in the output of %q", args)
	})
	return p
}

// forbidden matches what no process may print. That includes the names of the library's calls, and its words for a leave.
var forbidden = regexp.MustCompile(`.*(DATA RACE|panic: |` + password + `|(: |")(lock|view) [a-z]+: |closed after a leave).*`)

// begin starts a command line, which is split at its spaces.
func (r *rig) begin(id ipc.NodeID, line string) *testenv.Process {
	return r.spawn(id, false, strings.Fields(line))
}

// must runs a command line that has to succeed, and returns its output.
func (r *rig) must(id ipc.NodeID, line string) string {
	r.tb.Helper()
	p := r.begin(id, line)
	r.requireExit(p, 0, "")
	return p.Stdout.String()
}

// fails runs a command line that has to exit with a status, and to print a match of a pattern.
func (r *rig) fails(id ipc.NodeID, line string, status int, pattern string) {
	r.tb.Helper()
	r.requireExit(r.begin(id, line), status, pattern)
}

func (r *rig) requireExit(p *testenv.Process, status int, pattern string) {
	r.tb.Helper()
	r.until("a process exits", func() bool { return !testenv.Alive(p.PID()) })
	got, output := p.Wait(), p.Stdout.String()+p.Stderr.String()
	require.Equal(r.tb, status, got, output)
	require.Regexp(r.tb, "(?m)"+r.expand(pattern), output)
}

// shell runs a script on a node.
func (r *rig) shell(id ipc.NodeID, script string) {
	r.tb.Helper()
	testenv.Run(r.tb, r.Node(id).Command(await.Context(r.tb), "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+r.expand(script)))
}

// until is [await.Until] at a slower pace. It gives up before the test binary does, so that the logs are shown.
func (r *rig) until(what string, holds func() bool) {
	r.tb.Helper()
	deadline := time.Now().Add(await.Timeout)
	if t, ok := r.tb.(*testing.T); ok {
		if end, ok := t.Deadline(); ok && end.Before(deadline) {
			deadline = end.Add(-10 * time.Second)
		}
	}
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		require.True(r.tb, time.Now().Before(deadline), "waiting until %s", what)
		time.Sleep(pause)
	}
}

// count returns how often a pattern matches an output, the times aside.
func count(o *testenv.Output, pattern string) int {
	return len(regexp.MustCompile("(?m)"+pattern).FindAllStringIndex(o.Untimed(), -1))
}

// awaitCount waits for a number of matches in an output, since its beginning.
func (r *rig) awaitCount(o *testenv.Output, n int, pattern string) {
	r.tb.Helper()
	length := 0
	r.until(fmt.Sprintf("%d lines match %s", n, pattern), func() bool {
		before := length
		length = len(o.String())
		return length != before && count(o, pattern) >= n
	})
}

func (r *rig) awaitLine(o *testenv.Output, pattern string) {
	r.tb.Helper()
	r.awaitCount(o, 1, pattern)
}

// expect waits for the next lines of the file "log".
func (r *rig) expect(want ...string) {
	r.tb.Helper()
	var got []string
	r.until(fmt.Sprintf("the log has %q", want), func() bool {
		got = r.lines("log")[r.seen:]
		return len(got) >= len(want) || !slices.Equal(got, want[:len(got)])
	})
	require.Equal(r.tb, want, got[:min(len(got), len(want))])
	r.seen += len(want)
}

// expectNoMore fails the test if that log has further lines.
func (r *rig) expectNoMore() {
	r.tb.Helper()
	require.Empty(r.tb, r.lines("log")[r.seen:])
}

// awaitPID waits for a line of a file, counted from 0, that holds a process id.
func (r *rig) awaitPID(file string, line int) (pid int) {
	r.tb.Helper()
	r.until("a process is noted in "+file, func() bool { return len(r.lines(file)) > line })
	_, err := fmt.Sscan(r.lines(file)[line], &pid)
	require.NoError(r.tb, err)
	return pid
}

// awaitJSON runs a command line on a node until what it prints satisfies a condition.
func awaitJSON[T any](r *rig, id ipc.NodeID, line, what string, holds func(T) bool) (value T) {
	r.tb.Helper()
	var p *testenv.Process
	satisfied, pause := false, 50*time.Millisecond
	defer func() {
		if !satisfied && p != nil {
			r.tb.Logf("the last %s printed: %s%s", line, p.Stdout, p.Stderr)
		}
	}()
	r.until(what, func() bool {
		p, value = r.begin(id, line), *new(T)
		p.Wait()
		if satisfied = json.Unmarshal([]byte(p.Stdout.String()), &value) == nil && holds(value); !satisfied {
			time.Sleep(pause) // This only saves processor time.
			pause = min(2*pause, time.Second)
		}
		return satisfied
	})
	return value
}

// awaitService waits for a state of the rig's service.
func (r *rig) awaitService(id ipc.NodeID, what string, holds func(control.ServiceStatus) bool) control.ServiceStatus {
	r.tb.Helper()
	return awaitJSON(r, id, "status -json -name @name", what, holds)
}

func (r *rig) awaitRunning(id ipc.NodeID) control.ServiceStatus {
	r.tb.Helper()
	return r.awaitService(id, fmt.Sprint("the service runs on node", id), func(s control.ServiceStatus) bool { return s.State == "running" && s.Node == id })
}

// settle waits until all nodes are online, and each service runs and could move to any other node.
func (r *rig) settle() control.Status {
	r.tb.Helper()
	return awaitJSON(r, r.ids[0], "status -json", "all nodes are back", func(s control.Status) bool {
		return !slices.ContainsFunc(s.Nodes, func(n control.NodeStatus) bool { return n.State != "online" }) &&
			!slices.ContainsFunc(s.Services, func(s control.ServiceStatus) bool { return s.State != "running" || len(s.Standby) < len(r.ids)-1 })
	})
}

// freeze stops a daemon, and waits until it stands still.
func (r *rig) freeze(id ipc.NodeID) {
	r.tb.Helper()
	r.daemons[id].Signal(syscall.SIGSTOP)
	r.until("the daemon stands still", func() bool { return testenv.Stopped(r.daemons[id].PID()) })
}

// freezeAll stops a daemon, and its supervisors and guard, but not the commands. It returns what undoes that.
func (r *rig) freezeAll(id ipc.NodeID) (thaw func()) {
	count, thaw := freezeProgram(r.daemons[id].PID())
	require.Greater(r.tb, count, 1, "the daemon has no helpers")
	return thaw
}

// freezeProgram is freezeAll for a process id, and also says how many processes it has stopped.
func freezeProgram(daemon int) (count int, thaw func()) {
	program, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", daemon)) // If it has ended, nothing is the same file.
	var frozen []*os.Process
	for pids := []int{daemon}; len(pids) > 0; pids = pids[1:] {
		pid := pids[0]
		if its, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid)); err != nil || !os.SameFile(program, its) || pid != daemon && !isNamed(pid, "(") {
			continue
		}
		p, _ := os.FindProcess(pid)   // It never fails on Linux.
		_ = p.Signal(syscall.SIGSTOP) // It may have ended.
		frozen, pids = append(frozen, p), append(pids, children(pid)...)
	}
	return len(frozen), func() {
		for _, p := range frozen {
			_ = p.Signal(syscall.SIGCONT)
		}
	}
}

func children(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, child)
		}
	}
	return pids
}

// isNamed reports whether a process's command line begins with a text.
func isNamed(pid int, prefix string) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.HasPrefix(string(line), prefix)
}

// awaitChild waits until a node's daemon has exactly one child of a name.
func (r *rig) awaitChild(id ipc.NodeID, name string) int {
	r.tb.Helper()
	var pids []int
	r.until("the daemon has started "+name, func() bool {
		pids = slices.DeleteFunc(children(r.daemons[id].PID()), func(pid int) bool { return !isNamed(pid, name) })
		return len(pids) == 1
	})
	return pids[0]
}
