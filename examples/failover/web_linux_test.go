package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	address    = "10.77.0.50"
	clientNode = ipc.NodeID(4) // It has no vote, and runs no failover.
)

var servers = []ipc.NodeID{1, 2, 3}

// keepAsking is the client. It prints the time of each answer, and the page, which names its node.
func keepAsking(every time.Duration) {
	client := &http.Client{Timeout: 500 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	for range time.Tick(every) {
		go func() {
			if response, err := client.Get("http://" + address + ":8080/"); err == nil {
				defer response.Body.Close()
				if page, err := io.ReadAll(response.Body); err == nil {
					fmt.Println(time.Now().UnixMicro(), string(page))
				}
			}
		}()
	}
}

// A site is the manual's web server with its floating address, and a client.
type site struct {
	*rig
	fenced bool
	client *clitest.Process
	// These stay open through a node's loss of power: its routing table, and its network namespace.
	routes, networks map[ipc.NodeID]*os.File
	reading          sync.Mutex
	poweredOff       chan ipc.NodeID
}

func newSite(tb testing.TB, fenced bool, askEvery time.Duration) *site {
	c := testcluster.Start(tb, &ipctest.Config{Nodes: 4, Settings: map[string]string{"nodelist.node.3.quorum_votes": "0"}})
	s := &site{rig: newRig(tb, c), fenced: fenced, routes: map[ipc.NodeID]*os.File{}, networks: map[ipc.NodeID]*os.File{}, poweredOff: make(chan ipc.NodeID, 16)}
	open := func(id ipc.NodeID, name string) *os.File {
		f, err := os.Open(fmt.Sprintf("/proc/%d/%s", c.Node(id).PID(), name))
		require.NoError(tb, err)
		tb.Cleanup(func() { _ = f.Close() })
		return f
	}
	for _, id := range servers {
		s.routes[id], s.networks[id] = open(id, "net/fib_trie"), open(id, "ns/net")
		name := c.Node(id).Name()
		require.NoError(tb, os.Mkdir(s.path(name), 0o700))
		s.write(name+"/index.html", name)
		s.write(name+"/healthz", "")
	}
	s.args, s.ocfRoot = nil, ""
	if fenced {
		s.with("-fence", s.shell(": >off.$LOCKD_NODE; while test -e off.$LOCKD_NODE; do sleep 0.01; done"))
		var background sync.WaitGroup
		ctx, stop := context.WithCancel(context.Background())
		background.Go(func() { s.switchPower(ctx) })
		background.Go(func() { s.watchAddress(ctx) })
		tb.Cleanup(func() {
			stop()
			background.Wait()
		})
	}
	s.with("-resource", "ocf:heartbeat:IPaddr2", "-param", "ip="+address, "-param", "cidr_netmask=24",
		"-monitor", "curl -fsS http://localhost:8080/healthz", "-monitor-every=1s", "-max-failures=1", "-action-timeout=2m",
		"sh", "-c", s.shell("echo $$ >$node/pid; exec python3 -m http.server -d $node 8080 2>/dev/null"))
	s.client = clitest.Start(tb, c.Node(clientNode), nil, "web-client", askEvery.String())
	return s
}

// switchPower is the fence device. A machine without power has no addresses.
func (s *site) switchPower(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for _, id := range servers {
			request := s.path(fmt.Sprint("off.", id))
			if _, err := os.Stat(request); err != nil {
				continue
			}
			assert.NoError(s.tb, s.Node(id).PowerOff())
			flush := s.Node(clientNode).Command(context.Background(), "nsenter", "--net=/proc/self/fd/3", "ip", "address", "flush", "to", address)
			flush.ExtraFiles = []*os.File{s.networks[id]}
			out, err := flush.CombinedOutput()
			assert.NoError(s.tb, err, "%s", out)
			assert.NoError(s.tb, os.Remove(request))
			s.poweredOff <- id
		}
	}
}

// watchAddress looks twice, since one look at the nodes in turn can span a move.
func (s *site) watchAddress(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if first := s.owners(); len(first) > 1 && !assert.NotEqual(s.tb, first, s.owners(), "the address is on several nodes") {
			return
		}
	}
}

// owners returns the nodes that have the address.
func (s *site) owners() (ids []ipc.NodeID) {
	s.reading.Lock()
	defer s.reading.Unlock()
	for _, id := range servers {
		table, err := io.ReadAll(io.NewSectionReader(s.routes[id], 0, 1<<20))
		assert.NoError(s.tb, err)
		if bytes.Contains(table, []byte(address+"\n")) {
			ids = append(ids, id)
		}
	}
	return ids
}

// awaitServed waits until the address is on one of the given nodes and on no other,
// and the client has had an answer from there after now. It returns that node.
func (s *site) awaitServed(from ...ipc.NodeID) (owner ipc.NodeID) {
	s.tb.Helper()
	seen := len(s.client.Stdout.String())
	await.Until(s.tb, fmt.Sprint("the client is served by one of ", from), func() bool {
		time.Sleep(50 * time.Millisecond) // This only saves processor time.
		owners := s.owners()
		if len(owners) != 1 || !slices.Contains(from, owners[0]) {
			seen = len(s.client.Stdout.String())
			return false
		}
		owner = owners[0]
		return strings.Count(s.client.Stdout.String()[seen:], s.Node(owner).Name()) > 1
	})
	return owner
}

// outage returns the longest time between two answers, of those that came after a time.
func (s *site) outage(after time.Time) (longest time.Duration) {
	var last time.Time
	for line := range strings.Lines(s.client.Stdout.String()) {
		var micros int64
		_, _ = fmt.Sscan(line, &micros)
		at := time.UnixMicro(micros)
		if at.After(after) {
			longest = max(longest, at.Sub(last))
		}
		last = at
	}
	return longest
}

func others(id ipc.NodeID) []ipc.NodeID {
	return slices.DeleteFunc(slices.Clone(servers), func(other ipc.NodeID) bool { return other == id })
}

// reboot brings back a node that a fault has cost its power, or else only its corosync.
func (s *site) reboot(id ipc.NodeID) {
	if s.fenced {
		require.Equal(s.tb, id, await.Recv(s.tb, s.poweredOff))
	}
	require.NoError(s.tb, s.Heal())
	if s.Node(id).PID() == 0 {
		require.NoError(s.tb, s.Node(id).Restart())
	}
	require.NoError(s.tb, s.WaitMembers(await.Context(s.tb)))
	if !clitest.Alive(s.processes[id].PID()) {
		s.start(id)
	}
}

// Each of the faults hits the active node, and returns once the client is served again.
var faults = []struct {
	name string
	hit  func(s *site, active ipc.NodeID)
}{
	{"move", func(s *site, active ipc.NodeID) {
		to := others(active)[1]
		s.subcommand(clientNode, "move", "-to", s.Node(to).Name()).RequireExit(0)
		require.Equal(s.tb, []ipc.NodeID{to}, s.owners())
		s.awaitServed(to)
	}},
	{"rolling-restart", func(s *site, _ ipc.NodeID) {
		for _, id := range servers {
			s.processes[id].Terminate()
			s.processes[id].RequireExit(0)
			s.awaitServed(others(id)...)
			s.start(id)
		}
	}},
	{"health-check", func(s *site, active ipc.NodeID) {
		s.remove(s.Node(active).Name() + "/healthz")
		s.awaitServed(others(active)...)
		s.write(s.Node(active).Name()+"/healthz", "")
	}},
	{"kill-server", func(s *site, active ipc.NodeID) {
		require.NoError(s.tb, syscall.Kill(s.awaitPID(s.Node(active).Name()+"/pid", 0), syscall.SIGKILL))
		s.processes[active].Stdout.Expect(`\{"kind":"failed","pid":\d+,"status":137,.*`)
		s.awaitServed(others(active)...)
	}},
	{"kill-failover", func(s *site, active ipc.NodeID) {
		s.processes[active].Signal(syscall.SIGKILL)
		s.awaitServed(others(active)...)
		s.reboot(active)
	}},
	{"kill-corosync", func(s *site, active ipc.NodeID) {
		require.NoError(s.tb, s.Node(active).Kill())
		s.awaitServed(others(active)...)
		s.reboot(active)
	}},
	{"partition", func(s *site, active ipc.NodeID) {
		require.NoError(s.tb, s.Partition([]ipc.NodeID{active}))
		s.awaitServed(others(active)...)
		s.reboot(active)
	}},
}

// settle waits until the service runs with two standbys, and returns its node.
func (s *site) settle() ipc.NodeID {
	s.tb.Helper()
	now := s.awaitStatus(clientNode, "all nodes are back", func(s status) bool { return s.State == "running" && len(s.Standby) == 2 })
	return s.awaitServed(now.Node)
}

func TestTheAddressEndsOnOneNodeAndWithFencingIsNeverOnTwo(t *testing.T) {
	t.Parallel()
	for _, fenced := range []bool{true, false} {
		t.Run(fmt.Sprint("fenced=", fenced), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, fenced, 150*time.Millisecond)
			s.start(servers...)
			for _, fault := range faults {
				t.Log(fault.name)
				fault.hit(s, s.settle())
			}
			s.settle()
			assert.Empty(t, s.poweredOff, "no other node is fenced")
		})
	}
}

// BenchmarkOutage reports the longest time for which each fault leaves the client without an answer.
func BenchmarkOutage(b *testing.B) {
	longest := map[string]time.Duration{}
	for b.Loop() {
		s := newSite(b, true, 25*time.Millisecond)
		s.start(servers...)
		for _, fault := range faults {
			active, began := s.settle(), time.Now()
			fault.hit(s, active)
			longest[fault.name] = max(longest[fault.name], s.outage(began))
		}
		require.NoError(b, s.Close())
	}
	b.ReportMetric(0, "ns/op")
	for name, outage := range longest {
		b.ReportMetric(outage.Seconds()*1000, "ms-"+name)
	}
}

// BenchmarkMove times the subcommand, for a service that takes no time of its own.
func BenchmarkMove(b *testing.B) {
	r := newRig(b, testcluster.Start(b, &ipctest.Config{Nodes: 3}))
	r.args = []string{"sleep", "300"}
	r.start(servers...)
	r.awaitRunning(1)
	for i := 0; b.Loop(); i++ { // Each move passes a standby.
		r.subcommand(1, "move", "-to", fmt.Sprint(3-i%3)).RequireExit(0)
	}
}
