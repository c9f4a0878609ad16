package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // The tests mostly wait. The command line overrides this.
	clitest.Main(m, func() {
		if i := slices.Index(os.Args, fewDescriptors); i >= 0 {
			os.Args = slices.Delete(os.Args, i, i+1)
			if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}); err != nil {
				panic(err)
			}
		}
		mainOrSoakClient()
	})
}

// fewDescriptors is a flag that leaves the command 256 descriptors.
const fewDescriptors = "-few-descriptors"

// A daemon is a running lockd serve.
type daemon struct {
	*testenv.Process
	tb     testing.TB
	node   *ipctest.Node
	socket string
	cmd    *exec.Cmd // in place of Process, from startDaemonWriting
}

func startDaemon(tb testing.TB, n *ipctest.Node, flags ...string) *daemon {
	d := &daemon{tb: tb, node: n, socket: filepath.Join(testenv.TempDir(tb), "lockd")}
	d.start(flags...)
	return d
}

// startGranting starts a lone daemon for a test of its clients, and waits until it grants.
// A fence and a new directory spare it the wait for a lease.
func startGranting(tb testing.TB, n *ipctest.Node) *daemon {
	d := startDaemon(tb, n, "-fence=true")
	d.await("granting", 1)
	return d
}

// startDaemonWriting starts one whose stdout and stderr are a file.
func startDaemonWriting(tb testing.TB, n *ipctest.Node, output *os.File, flags ...string) *daemon {
	d := &daemon{Process: new(testenv.Process), tb: tb, node: n, socket: filepath.Join(testenv.TempDir(tb), "lockd")}
	d.cmd = clitest.Command(await.Context(tb), tb, n, d.args(flags)...)
	d.cmd.Stdout, d.cmd.Stderr = output, output
	require.NoError(tb, d.cmd.Start())
	tb.Cleanup(func() { _ = await.Result(tb, d.cmd.Wait) })
	return d
}

func (d *daemon) args(flags []string) []string {
	return append([]string{"serve", "-listen", d.socket, "-state-dir", d.socket + ".state", "-group", d.tb.Name()}, flags...)
}

func (d *daemon) start(flags ...string) {
	d.Process = clitest.Start(d.tb, d.node, nil, d.args(flags)...)
}

// startDaemons starts one on each node, and waits until all grant together.
func startDaemons(tb testing.TB, c *ipctest.Cluster, flags ...string) (daemons []*daemon) {
	for _, n := range c.Nodes() {
		daemons = append(daemons, startDaemon(tb, n, flags...))
	}
	for _, d := range daemons {
		d.await("granting", len(daemons))
	}
	return daemons
}

func (d *daemon) await(state string, members int) {
	d.tb.Helper()
	p := d.connect()
	defer p.Close()
	await.Until(d.tb, fmt.Sprintf("node %d is %s with %d members", d.node.ID(), state, members), func() bool {
		s := p.status()
		return s.State == state && len(s.Members) == members
	})
}

// command starts a subcommand that connects to the daemon.
func (d *daemon) command(name string, args ...string) *testenv.Process {
	return clitest.Start(d.tb, d.node, nil, append([]string{name, "-connect", d.socket}, args...)...)
}

// A holder is a lockd run whose command has a child in another session, and runs until
// it is killed.
type holder struct {
	*testenv.Process
	leader, child int
	token         uint64
}

func (d *daemon) hold(name string) *holder {
	d.tb.Helper()
	h := &holder{Process: d.command("run", name, "sh", "-c", `setsid sleep 300 & echo $$ $! $LOCKD_TOKEN; wait`)}
	h.Stdout.Expect(`\d+ \d+ \d+`)
	_, err := fmt.Sscan(h.Stdout.String(), &h.leader, &h.child, &h.token)
	require.NoError(d.tb, err)
	return h
}

func (h *holder) alive() bool { return testenv.Alive(h.leader) || testenv.Alive(h.child) }

// A peer is a client that fails the test on an error.
type peer struct {
	*client
	tb testing.TB
}

func (d *daemon) connect() *peer {
	d.tb.Helper()
	c, err := dial(await.Context(d.tb), d.socket, await.Timeout)
	require.NoError(d.tb, err, "%s", d.Stderr)
	d.tb.Cleanup(func() { _ = c.Close() })
	require.NoError(d.tb, c.SetDeadline(time.Now().Add(await.Timeout)))
	return &peer{c, d.tb}
}

func (p *peer) post(r request) { require.NoError(p.tb, p.send(r)) }

func (p *peer) expect(id uint64, event string) reply {
	p.tb.Helper()
	require.NoError(p.tb, p.SetReadDeadline(time.Now().Add(await.Timeout)))
	r, err := p.receive()
	require.NoError(p.tb, err)
	require.True(p.tb, r.ID == id && r.Event == event, "want %d %s, and got %+v", id, event, r)
	return r
}

// call sends a request, whose reply must be the next line.
func (p *peer) call(r request, event string) reply {
	p.tb.Helper()
	p.post(r)
	return p.expect(r.ID, event)
}

func (p *peer) status() *status {
	p.tb.Helper()
	return p.call(request{Op: opStatus}, eventStatus).Status
}

// queue asks for a lock, and waits until the request is the nth that waits for it.
func (p *peer) queue(r request, nth int) {
	p.tb.Helper()
	p.post(r)
	p.awaitWaiters(r.Name, nth)
}

func (p *peer) awaitWaiters(name string, n int) {
	p.tb.Helper()
	await.Until(p.tb, "the request waits", func() bool {
		for _, l := range p.status().Locks {
			if l.Name == name {
				return len(l.Waiters) == n
			}
		}
		return false
	})
}

func exclusive(id uint64, name string) request { return request{Op: opLock, ID: id, Name: name} }
func shared(id uint64, name string) request {
	return request{Op: opLock, ID: id, Name: name, Shared: true}
}
func try(id uint64, name string) request { return request{Op: opLock, ID: id, Name: name, Try: true} }
func unlock(id uint64) request           { return request{Op: opUnlock, ID: id} }
