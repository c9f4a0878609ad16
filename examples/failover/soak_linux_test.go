//go:build soak

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

const (
	underWatchdog = "watchdog = '@watchdog'\n"
	// A fence must take less than half of the delay, and on a busy machine ours takes up to 8 s.
	underFence = "[fence]\nagent = '@dir/fence_test'\ndelay = '20s'\n"
)

var clusterKinds = map[string]clusterKind{
	"command":       {nodes: 3},
	"watchdog":      {nodes: 3, protection: underWatchdog},
	"fence":         {nodes: 3, protection: underFence},
	"two_node":      {nodes: 2, protection: underFence},
	"quorum device": {nodes: 2, protection: underWatchdog, device: true},
}

func TestSoakOfOperations(t *testing.T) {
	t.Parallel()
	for name, k := range clusterKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, k.soak(func(s *site) {
				s.operate()
				s.upgrade()
				s.coldStart()
				s.freezeAndCutOffHolder()
			}).Round(t, 1, 0, map[string]int{}))
		})
	}
}

func TestSoakOfFaults(t *testing.T) {
	t.Parallel()
	for name, k := range clusterKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k.soak((*site).inject).Run(t)
		})
	}
}

func (s *site) inject() {
	s.Settle()
	s.suspect.Store(anyNode)
	s.Inject()
}

// Without protection, a server that cannot be stopped really runs twice.
func TestSoakNoticesTwoCopies(t *testing.T) {
	t.Parallel()
	soak := clusterKind{nodes: 3, protection: "fence.none = true\n"}.soak(func(s *site) {
		holder := s.holder()
		if pid := s.redisPID(holder); pid != 0 {
			redis, _ := os.FindProcess(pid) // It never fails on Linux.
			s.Fail(redis.Signal(syscall.SIGSTOP))
			defer func() { _ = redis.Kill() }() // Its stop would hold up the end.
		}
		s.T.Cleanup(func() { _ = os.Remove(s.path("overlaps")) }) // The node's own service may be late too.
		s.Fail(s.Partition([]ipc.NodeID{holder}))
		s.Until(func() error { return errors.New("nothing was noticed") })
	})
	require.ErrorContains(t, soak.Round(t, 1, 0, map[string]int{}), "parts of the service are on the nodes")
}

func TestSoakNoticesAFenceOfAHealthyNode(t *testing.T) {
	t.Parallel()
	soak := clusterKind{nodes: 3, protection: "fence.command = 'LOCKD_NODE=$((LOCKD_NODE % 3 + 1)); @fence'\n"}.soak((*site).inject)
	soak.Kinds = []faults.Action{faults.Crash}
	require.Regexp(t, `the healthy node \d is fenced`, soak.Round(t, 1, 3, map[string]int{}))
}

// operate goes through the subcommands, except those of upgrade.
func (s *site) operate() {
	first := s.holder()
	other := s.others(first)[0]
	s.run(other, "check -config @dir/failover.toml", 0, "is good")
	s.run(other, "status", 0, `app +running`)
	s.run(first, fmt.Sprint("move -name app -to ", other), 0, "")
	s.awaitServed(other)
	s.run(first, "disable -name app", 0, "disabled")
	s.expectNowhere()
	s.run(other, "enable -name app", 0, "running")
	s.expectStarts(1, func() { s.run(first, "restart -name app", 0, "running") })
	s.expectStarts(0, func() {
		s.run(first, "clear -name app", 0, "running")
		s.write("failover.toml", s.text+"[service.added]\nresource = [{command = ['sleep', '1d']}]\n")
		s.run(first, "reload", 0, `added +running`)
		s.write("failover.toml", s.text)
		s.run(other, "reload", 0, "")
	})
	if s.protection == underFence {
		s.run(first, fmt.Sprint("fence-test ", other), 0, "is on")
	} else {
		s.run(first, fmt.Sprint("fence-test ", other), 1, "no fence")
	}
	s.run(first, fmt.Sprint("confirm-fenced ", other), 1, "not waiting")
	s.run(other, "history -name app", 0, "started")
}

// upgrade restarts failover and corosync on one node after another: first with each drained, and then in maintenance.
func (s *site) upgrade() {
	restart := func(id ipc.NodeID) {
		ended := s.hosts[id].Ended()
		s.hosts[id].Do(faults.Leave)
		await.Recv(s.T, ended)
		s.Do(faults.Step{Action: faults.Terminate, Node: id})
		s.Do(faults.Step{Action: faults.Restart, Node: id})
		s.awaitStatus(id, "all nodes are back", func(status control.Status) bool {
			return !slices.ContainsFunc(status.Nodes, func(n control.NodeStatus) bool { return n.Protection == "" || n.Error != "" })
		})
	}
	for _, id := range s.ids {
		s.run(id, fmt.Sprint("drain ", id), 0, "")
		s.awaitServed(s.others(id)...)
		restart(id)
		s.run(id, fmt.Sprint("undrain ", id), 0, "")
		s.Settle()
	}
	holder := s.holder()
	before := s.redisPID(holder)
	s.run(holder, "maintenance on", 0, "")
	for _, id := range s.ids {
		restart(id)
	}
	s.run(holder, "maintenance off", 0, "")
	if s.Settle(); s.redisPID(holder) != before {
		s.Fail(errors.New("redis was restarted in maintenance"))
	}
}

// coldStart cuts the power of all nodes. The settings and the data must outlast that, and tokens must rise.
func (s *site) coldStart() {
	s.run(1, "drain 1", 0, "")
	for _, action := range []faults.Action{faults.PowerOff, faults.PowerOn} {
		for _, id := range s.ids {
			s.Do(faults.Step{Action: action, Node: id})
		}
	}
	s.awaitServed(s.others(1)...)
	s.run(2, "status -json", -1, `"name":"node1","state":"drained"`)
	s.run(2, "undrain 1", 0, "")
	s.Settle()
}

// freezeAndCutOffHolder does that to the node which has the service. The random faults do it to any.
func (s *site) freezeAndCutOffHolder() {
	holder := s.holder()
	s.suspect.Store(uint32(holder))
	s.Do(faults.Step{Action: faults.Partition, Sides: [][]ipc.NodeID{{holder}, s.others(holder)}})
	s.awaitServed(s.others(holder)...)
	s.Do(faults.Step{Action: faults.Heal})
	s.Settle()
}

// holder waits until all is well, and returns the node that has the service.
func (s *site) holder() ipc.NodeID {
	s.Settle()
	return append(s.owners(webAddress), 1)[0] // After a failure, any will do.
}

func (s *site) awaitServed(from ...ipc.NodeID) {
	since := time.Now()
	s.Until(func() error { return s.unserved(since, from) })
}

func (s *site) expectNowhere() {
	if nodes := s.copies(); nodes != nil {
		s.Fail(fmt.Errorf("the disabled service is on the nodes %v", nodes))
	}
}

func (s *site) expectStarts(want int, during func()) {
	s.Settle()
	before := s.Count("starts", 0)
	during()
	if s.Settle(); s.Count("starts", 0) != before+want && s.Ctx.Err() == nil {
		s.Fail(fmt.Errorf("the service has started %d times, and not %d", s.Count("starts", 0)-before, want))
	}
}

func (s *site) status(id ipc.NodeID) (status control.Status, text string) {
	ctx, cancel := context.WithTimeout(s.Ctx, 20*time.Second)
	defer cancel()
	out, _ := s.failover(ctx, id, "status", "-json").Output() // It exits with 1 unless all is well.
	_ = json.Unmarshal(out, &status)                          // Without an answer, it has no nodes.
	return status, string(out)
}

func (s *site) awaitStatus(id ipc.NodeID, what string, holds func(control.Status) bool) {
	s.Until(func() error { return s.unlessStatus(id, what, holds) })
}

func (s *site) unlessStatus(id ipc.NodeID, what string, holds func(control.Status) bool) error {
	status, text := s.status(id)
	if status.Nodes != nil && holds(status) {
		return nil
	}
	faults.Pause(s.Ctx, 500*time.Millisecond) // This only saves processor time.
	return fmt.Errorf("it is not so that %s: %s", what, text)
}
