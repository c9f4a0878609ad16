package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

//go:embed testdata/libcpg.c
var libcpgSource []byte

// A comparison is one row of the table.
type comparison struct {
	label        string
	nodes        int
	ours, theirs string // the work, as each side's program calls it
	size         int
}

// oneThread is put into the environment of the rows whose label has it.
const oneThread = "GOMAXPROCS=1"

var comparisons = []comparison{
	{"64 B, `SendBatch` of 64", 1, "batch", "rate", 64},
	{"64 B, `Send`", 1, "send", "rate", 64},
	{"1 KiB, `SendBatch`", 1, "batch", "rate", 1 << 10},
	{"64 KiB, `Send`", 1, "send", "rate", 64 << 10},
	{"back-to-back `LocalNode`", 1, "ask", "ask", 64},
	{"from send to own delivery", 1, "echo", "echo", 64},
	{"the same, " + oneThread, 1, "echo", "echo", 64},
	{"the same, read by another goroutine", 1, "relay", "echo", 64},
	{"64 B, `SendBatch` of 64", 3, "batch", "rate", 64},
	{"1 KiB, `SendBatch`", 3, "batch", "rate", 1 << 10},
	{"64 KiB, `Send`", 3, "send", "rate", 64 << 10},
	{"from send to own delivery", 3, "echo", "echo", 64},
	{"64 B through `cpg/view`, packed", 1, "view", "rate", 64},
	{"64 B through `cpg/view`, packed", 3, "view", "rate", 64},
}

func compare(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	libcpg := filepath.Join(dir, "libcpg")
	if err := cpeer.Compile(ctx, libcpgSource, libcpg); err != nil {
		return err
	}
	columns := []string{"Work", "Nodes", "Ours ÷ libcpg (quartiles)", "Ours", "libcpg", "Client CPU each, ours / libcpg", "Daemon CPU each"}
	for _, base := range bases {
		columns = append(columns, filepath.Base(base)+" ÷ libcpg, and its CPU each")
	}
	heading(columns...)
	for _, c := range comparisons {
		if only.MatchString(fmt.Sprintf("%s %d", c.label, c.nodes)) {
			if err := c.run(ctx, libcpg); err != nil {
				return fmt.Errorf("%s: %w", c.label, err)
			}
		}
	}
	return nil
}

func (c comparison) run(ctx context.Context, libcpg string) error {
	cluster, err := ipctest.New(ctx, &ipctest.Config{Nodes: c.nodes})
	if err != nil {
		return err
	}
	defer cluster.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	node, size := cluster.Node(1), strconv.Itoa(c.size)
	worker := func(program, profile string) []string {
		command := []string{program, "-worker", c.ours, "-time", duration.String(), "-cpuprofile", profile, size}
		if strings.Contains(c.label, oneThread) {
			return append([]string{"env", oneThread}, command...)
		}
		return command
	}
	theirs := func(d time.Duration, setting ...string) []string {
		return append([]string{libcpg, c.theirs, size, fmt.Sprint(d.Seconds())}, setting...)
	}
	setting := []string{"1", "0"}
	if c.theirs == "rate" {
		if setting, err = tune(ctx, node, theirs, c.size); err != nil {
			return err
		}
	}

	sides := [][]string{worker(self, *profile), theirs(*duration, setting...)}
	for _, base := range bases {
		sides = append(sides, worker(base, ""))
	}
	samples := make([][]sample, len(sides))
	for round := range *rounds {
		for i := range sides {
			side := (round + i) % len(sides) // Each side goes first in turn.
			s, err := runOn(ctx, node, sides[side])
			if err != nil {
				return err
			}
			samples[side] = append(samples[side], s)
		}
	}
	c.print(samples[0], samples[1], samples[2:])
	return nil
}

// tune returns the libcpg program's best window and nap: of the settings that
// come within 3% of the highest rate, the one that needs the least CPU.
func tune(ctx context.Context, node *ipctest.Node, command func(time.Duration, ...string) []string, size int) ([]string, error) {
	type trial struct {
		setting []string
		sample
	}
	var trials []trial
	for _, bytes := range []int{16 << 10, 64 << 10, 256 << 10, 1 << 20, 2 << 20} {
		for _, nap := range []string{"0", "200"} {
			trials = append(trials, trial{setting: []string{strconv.Itoa(max(2, bytes/(size+200))), nap}})
		}
	}
	for i := range 3 * len(trials) {
		t := &trials[i%len(trials)]
		s, err := runOn(ctx, node, command(*duration/3, t.setting...))
		if err != nil {
			return nil, err
		}
		t.count, t.seconds, t.cpu = t.count+s.count, t.seconds+s.seconds, t.cpu+s.cpu
	}
	best := slices.MaxFunc(trials, func(a, b trial) int { return cmp.Compare(a.rate(), b.rate()) }).rate()
	trials = slices.DeleteFunc(trials, func(t trial) bool { return t.rate() < 0.97*best })
	return slices.MinFunc(trials, func(a, b trial) int { return cmp.Compare(a.cpu/a.count, b.cpu/b.count) }).setting, nil
}

func runOn(ctx context.Context, node *ipctest.Node, command []string) (s sample, err error) {
	cmd := node.Command(ctx, command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	before := testcluster.CPUTime(node.PID())
	out, err := cmd.Output()
	if err == nil {
		_, err = fmt.Sscan(string(out), &s.count, &s.seconds, &s.cpu, &s.median, &s.p99)
	}
	s.daemonCPU = (testcluster.CPUTime(node.PID()) - before).Seconds()
	return s, err
}

func (c comparison) print(ours, theirs []sample, bases [][]sample) {
	median := func(samples []sample, figure func(sample) float64) float64 {
		var values []float64
		for _, s := range samples {
			values = append(values, figure(s))
		}
		return quantile(values, 0.5)
	}
	ratio := func(ours []sample, figure func(sample) float64) string {
		var ratios []float64
		for i := range ours {
			ratios = append(ratios, figure(ours[i])/figure(theirs[i]))
		}
		return fmt.Sprintf("**%.2f** (%.2f–%.2f)", quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75))
	}
	both := func(figure func(sample) float64) string {
		return span(median(ours, figure)) + " / " + span(median(theirs, figure))
	}
	latency := func(s sample) float64 { return s.median }
	clientCPU := func(s sample) float64 { return s.cpu / s.count }

	name, figure := "latency", latency
	absolute := func(samples []sample) string {
		return span(median(samples, latency)) + ", p99 " + span(median(samples, func(s sample) float64 { return s.p99 }))
	}
	if c.theirs == "rate" {
		name, figure = "rate", sample.rate
		absolute = func(samples []sample) string { return perSecond(median(samples, sample.rate)) }
	}
	cells := []string{c.label, strconv.Itoa(c.nodes), name + " " + ratio(ours, figure), absolute(ours), absolute(theirs),
		both(clientCPU) + ": " + ratio(ours, clientCPU), both(func(s sample) float64 { return s.daemonCPU / s.count })}
	for _, base := range bases {
		cells = append(cells, ratio(base, figure)+", "+span(median(base, clientCPU)))
	}
	row(cells...)
}
