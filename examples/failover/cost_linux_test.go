package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

// manyServices returns a file whose services each have one resource of a kind, and some more keys.
func manyServices(n int, kind, keys string) string {
	var file strings.Builder
	file.WriteString("fence.command = '@fence'\n")
	for i := range n {
		fmt.Fprintf(&file, "[service.s%d]\n%s\nresource = [%s]\n", i, keys, map[string]string{
			"addresses": fmt.Sprintf("{address = '10.78.%d.%d/32', interface = 'eth0'}", i/250, i%250+1),
			"commands":  "{command = ['sleep', '1000']}",
			"agents":    fmt.Sprintf("@fake(s%d)", i),
		}[kind])
	}
	return file.String()
}

// awaitStarts waits until the daemons have started that many services.
func (r *rig) awaitStarts(n int) {
	r.until(fmt.Sprint(n, " services have started"), func() bool {
		started := 0
		for _, p := range r.daemons {
			started += strings.Count(p.Stdout.String(), `"kind":"started"`)
		}
		return started >= n
	})
}

// BenchmarkPlace times a reload that adds services to three nodes, until all of them have started.
func BenchmarkPlace(b *testing.B) {
	for _, kind := range []string{"addresses", "commands"} {
		for _, n := range []int{50, 500} {
			b.Run(fmt.Sprint(kind, "=", n), func(b *testing.B) {
				r := newRig(b, defaultTimeouts)
				r.configure(manyServices(1, kind, ""))
				r.serve()
				r.settle()
				for rounds := 1; b.Loop(); rounds++ {
					r.configure(manyServices(1+n, kind, ""))
					reload := r.begin(1, "reload")
					r.awaitStarts(1 + rounds*n)
					b.StopTimer()
					reload.RequireExit(0)
					r.configure(manyServices(1, kind, ""))
					r.must(1, "reload")
					b.StartTimer()
				}
			})
		}
	}
}

// BenchmarkCost measures a daemon that runs all of 50 services, over the 30 s in which a standby is probed once.
// Its helpers are the supervisors of commands and the stop guard. The processor time leaves out all children.
func BenchmarkCost(b *testing.B) {
	for _, kind := range []string{"commands", "agents"} {
		b.Run(kind, func(b *testing.B) {
			r, w := newRig(b, defaultTimeouts), worst{}
			r.configure(manyServices(50, kind, "nodes = ['node1', 'node2', 'node3']\nfailback = true"))
			r.serve()
			awaitJSON(r, 1, "status -json", "all run on node1", func(s control.Status) bool {
				return !slices.ContainsFunc(s.Services, func(s control.ServiceStatus) bool { return s.State != "running" || s.Node != 1 })
			})
			pid := r.daemons[1].PID()
			proc := fmt.Sprint("/proc/", pid)
			for b.Loop() {
				const period = 30 * time.Second
				before := testcluster.CPUTime(pid)
				time.Sleep(period)
				w.note("%-cpu", 100*(testcluster.CPUTime(pid)-before).Seconds()/period.Seconds())
				w.note("MB-memory", megabytes(proc+"/status", "VmRSS"))
				w.note("MB-shm", sharedMemory(b, proc))
				var helpers float64
				for _, child := range children(pid) {
					helpers += megabytes(fmt.Sprintf("/proc/%d/smaps_rollup", child), "Pss")
				}
				w.note("MB-helpers", helpers)
			}
			w.report(b)
		})
	}
}

// megabytes reads a field of a file in /proc. It is 0 for a process that has ended.
func megabytes(file, field string) float64 {
	text, _ := os.ReadFile(file)
	_, value, _ := strings.Cut(string(text), "\n"+field+":")
	var kib float64
	_, _ = fmt.Sscan(value, &kib)
	return kib * 1024 / 1e6
}

// sharedMemory adds up the files in /dev/shm that a process has mapped, in MB.
func sharedMemory(tb testing.TB, proc string) (size float64) {
	mappings, err := os.ReadFile(proc + "/maps")
	require.NoError(tb, err)
	files := regexp.MustCompile(`/dev/shm/\S+`).FindAllString(string(mappings), -1)
	require.NotEmpty(tb, files)
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		info, err := os.Stat(file)
		require.NoError(tb, err)
		size += float64(info.Size()) / 1e6
	}
	return size
}
