package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// defaultTimeouts leaves the token timeout to corosync.
var defaultTimeouts = setup{settings: map[string]string{"totem.token": ""}}

const (
	addressResource = `{address = "` + webAddress + `/24"}`
	serverResource  = `{command = ["@test", "web-server", "@dir"]}`
)

// worst has the highest value of each metric over the rounds of a benchmark.
type worst map[string]float64

func (w worst) note(unit string, value float64) { w[unit] = max(w[unit], value) }

func (w worst) time(what string, d time.Duration) { w.note("ms-"+what, d.Seconds()*1000) }

func (w worst) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range w {
		b.ReportMetric(value, unit)
	}
}

// BenchmarkTakeover cuts the active node off, and times until the start elsewhere begins, which adds the address.
func BenchmarkTakeover(b *testing.B) {
	for _, c := range [][2]string{
		{"command", "service.app.resource = [" + addressResource + ", " + serverResource + "]"},
		{"watchdog", "watchdog = '@watchdog'\nservice.app.resource = [" + addressResource + ", @fake(a)]"},
	} {
		b.Run(c[0], func(b *testing.B) {
			r, w := newRig(b, defaultTimeouts), worst{}
			r.ownBinary = c[0] == "watchdog"
			r.watch(webAddress)
			r.configure(c[1])
			r.serve()
			for b.Loop() {
				r.rejoin()
				active, cut := r.settle().Services[0].Node, time.Now()
				require.NoError(b, r.Partition([]ipc.NodeID{active}))
				require.NoError(b, r.WaitMembers(await.Context(b), r.others(active)...))
				ring := time.Now()
				await.Until(b, "it starts elsewhere", func() bool {
					return slices.ContainsFunc(r.owners(webAddress), func(id ipc.NodeID) bool { return id != active })
				})
				w.time("after-ring", time.Since(ring))
				w.time("after-cut", time.Since(cut))
			}
			w.report(b)
		})
	}
}

// BenchmarkFailover times from kill -9 of the active node's corosync until the command is gone.
func BenchmarkFailover(b *testing.B) {
	r, w := newRig(b, setup{token: time.Second}), worst{}
	r.configure("service.app.resource = [" + serverResource + "]")
	r.serve()
	for b.Loop() {
		r.rejoin()
		active := r.Node(r.settle().Services[0].Node)
		server, began := r.awaitPID("web."+active.Name(), 0), time.Now()
		require.NoError(b, active.Kill())
		await.Until(b, "the command is gone", func() bool { return !testenv.Alive(server) })
		w.time("until-gone", time.Since(began))
		r.remove("web." + active.Name())
	}
	w.report(b)
}

// BenchmarkMove times the subcommand, for a service that takes no time of its own.
func BenchmarkMove(b *testing.B) {
	r := newRig(b, defaultTimeouts)
	r.configure("service.app.resource = [{command = ['sleep', '300']}]")
	r.serve()
	for to := r.settle().Services[0].Node; b.Loop(); {
		to = to%3 + 1
		r.begin(1, fmt.Sprint("move -name app -to ", to)).RequireExit(0)
	}
}

// Each of these hits the active node. The first five cost no lease.
var outages = []struct {
	name string
	hit  func(r *rig, active ipc.NodeID)
}{
	{"move", func(r *rig, id ipc.NodeID) { r.must(id, fmt.Sprint("move -name app -to ", r.others(id)[0])) }},
	{"drain", func(r *rig, id ipc.NodeID) { r.must(id, fmt.Sprint("drain ", id)) }},
	{"restart", func(r *rig, id ipc.NodeID) { r.stop(id) }},
	{"health-check", func(r *rig, id ipc.NodeID) { r.write("sick", r.Node(id).Name()) }},
	{"kill-server", func(r *rig, id ipc.NodeID) {
		require.NoError(r.tb, syscall.Kill(r.awaitPID("web."+r.Node(id).Name(), 0), syscall.SIGKILL))
	}},
	{"kill-failover", func(r *rig, id ipc.NodeID) { r.daemons[id].Signal(syscall.SIGKILL) }},
	{"kill-corosync", func(r *rig, id ipc.NodeID) { require.NoError(r.tb, r.Node(id).Kill()) }},
	{"partition", func(r *rig, id ipc.NodeID) { require.NoError(r.tb, r.Partition([]ipc.NodeID{id})) }},
}

// BenchmarkOutage reports the longest time between two answers to a client that asks every 25 ms.
func BenchmarkOutage(b *testing.B) {
	measure := func(b *testing.B, s setup, protection, address string, count int) {
		r, w := newRig(b, s), worst{}
		c := r.newClient(25*time.Millisecond, time.Second)
		r.configure(protection + "\n[service.app]\nmonitor = '@sh; ! grep -qs $node sick'\nmonitor-every = '1s'\nmax-failures = 1\n" +
			"resource = [" + address + ", " + serverResource + "]")
		r.serve()
		for b.Loop() {
			for _, o := range outages[:count] {
				active := r.settle().Services[0].Node
				w.time(o.name, c.outage(active, func() {
					o.hit(r, active)
					c.awaitServed(r.others(active)...)
				}))
				r.write("sick", "")
				if r.rejoin(); !testenv.Alive(r.daemons[active].PID()) {
					r.serve(active)
				}
				r.must(active, fmt.Sprint("undrain ", active))
				r.must(active, "clear -name app")
			}
		}
		w.report(b)
	}
	b.Run("address", func(b *testing.B) { measure(b, defaultTimeouts, "", addressResource, 5) })
	// Pacemaker was measured with this agent, and a running token timeout of 2,300 ms.
	b.Run("IPaddr2", func(b *testing.B) {
		measure(b, setup{token: 1650 * time.Millisecond}, "fence.command = '@fence'",
			`{agent = "ocf:heartbeat:IPaddr2", params = {ip = "`+webAddress+`", cidr_netmask = "24"}}`, len(outages))
	})
	b.Run("maintenance", benchmarkMaintenance)
}

// benchmarkMaintenance has a server on each node, since a service with a command would stop with failover.
func benchmarkMaintenance(b *testing.B) {
	r, w := newRig(b, defaultTimeouts), worst{}
	c := r.newClient(25*time.Millisecond, time.Second)
	for _, id := range r.ids {
		testenv.Start(b, nil, func(context.Context) *exec.Cmd {
			return testenv.Isolate(r.Node(id).Command(b.Context(), r.expand("@test"), "web-server"))
		})
	}
	r.configure("fence.command = '@fence'\nservice.app.resource = [" + addressResource + ", @fake(a)]")
	r.serve()
	active := r.settle().Services[0].Node
	inMaintenance := func(what string, restart func()) {
		w.time(what, c.outage(active, func() {
			r.must(active, "maintenance on")
			restart()
			awaitJSON(r, active, "status -json", "all nodes are back", func(s control.Status) bool {
				return !slices.ContainsFunc(s.Nodes, func(n control.NodeStatus) bool { return n.State != "maintenance" })
			})
			r.must(active, "maintenance off")
			c.awaitServed(r.settle().Services[0].Node)
		}))
	}
	for b.Loop() {
		inMaintenance("restart-failover", func() {
			r.stop(active)
			r.launch(active, "serve", "-json", "-config", r.path(r.file(active)))
		})
		inMaintenance("restart-corosync", func() { terminateCorosync(r, active, r.rejoin) })
	}
	require.Len(b, r.lines("log"), 1, "the agent was started or stopped again")
	w.report(b)
}

// outage returns the longest time between two answers, from when a node serves until f returns.
func (c *client) outage(active ipc.NodeID, f func()) (longest time.Duration) {
	c.awaitServed(active)
	mark := c.mark()
	c.awaitServed(active)
	f()
	var last int64
	for line := range strings.Lines(c.since(mark)) {
		var micros int64
		if _, err := fmt.Sscanf(line, "%d node", &micros); err == nil {
			longest, last = max(longest, time.Duration(micros-cmp.Or(last, micros))*time.Microsecond), micros
		}
	}
	return longest
}
