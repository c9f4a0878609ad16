//go:build soak

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/locksoak"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// This file sets up a round of the soak, and judges what happens in it.

const (
	webService = "[service.app]\nresource = [" + addressResource + ", " + serverResource + "]\n"
	// The nodes see each other's processes, so Filesystem must not signal those that use the disk.
	redisService = `[service.app]
resource = [
	{agent = "ocf:heartbeat:Filesystem", params = {device = "@dir/disk", directory = "/run/db", fstype = "ext4", options = "loop", force_unmount = "false"}},
	` + addressResource + `,
	{agent = "ocf:heartbeat:redis", params = {config = "@dir/redis.conf", user = "root", rundir = "/run/redis"}},
]
`
	redisConf  = "dir /run/db\nappendonly yes\nappendfsync no\nsave ''\nprotected-mode no\n"
	fenceAgent = `#!/bin/sh
[ "$1" != -o ] || exec echo '<resource-agent><parameters><parameter name="plug"/></parameters></resource-agent>'
eval "$(grep -E '^(plug|action)=')"
[ "$action" = status ] || { LOCKD_NODE=$plug; @fence; }
`
	anyNode = 1 << 31
)

func init() { helpers["redis-client"] = keepCounting }

// keepCounting has redis raise a counter, and prints the time and the value of each answer.
func keepCounting(args []string) error {
	for ; ; time.Sleep(200 * time.Millisecond) {
		if conn, err := net.DialTimeout("tcp", args[0]+":6379", time.Second); err == nil {
			var value int
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			fmt.Fprint(conn, "INCR counter\r\n")
			if _, err := fmt.Fscanf(conn, ":%d\r\n", &value); err == nil {
				fmt.Println(time.Now().UnixMicro(), value)
			}
			_ = conn.Close()
		}
	}
}

// A clusterKind without protection runs a command with an address. Any other runs ext4, an address and redis.
type clusterKind struct {
	nodes      int
	device     bool // It has a quorum device.
	protection string
}

func (k clusterKind) twoNode() bool { return k.nodes == 2 && !k.device }

func (k clusterKind) soak(work func(*site)) faults.Soak {
	s := faults.Soak{
		Nodes: []int{k.nodes}, Settings: locksoak.Settings, RoundFaults: 30, MeanGap: 6 * time.Second, Singly: true,
		Short: []faults.Action{faults.Kill, faults.Partition, faults.Crash},
		Kinds: append(faults.DaemonFaults(), faults.Partition, faults.OneWayLoss, faults.LongPacketLoss, faults.PowerOff,
			faults.Crash, faults.Leave, faults.ShortFreeze, faults.LongFreeze, faults.NodeFreeze),
		Work: func(r *faults.Round) { work(newSite(r, k)) },
	}
	if !k.device {
		s.Start = func(t *testing.T, nodes int) *ipctest.Cluster {
			c := setup{nodes: nodes, token: time.Second, settings: locksoak.Settings}.start(t)
			if k.twoNode() {
				require.NoError(t, c.Reconfigure(map[string]string{"quorum.two_node": "1"}))
			}
			return c
		}
	}
	return s
}

// A site has the service "app". Each node also has one of its own, so that each has something to lose.
type site struct {
	*faults.Round
	*rig
	clusterKind
	text    string // of the file
	answers *testenv.Output
	hosts   map[ipc.NodeID]*faults.Host
	// These are files of each node's /proc.
	mounts, mountSpaces, sockets map[ipc.NodeID]*os.File

	// suspect is the only node that may be switched off. With anyNode, the driver says which.
	suspect atomic.Uint32
	token   atomic.Uint64
	// split is set while the latest fault is one of the network under two_node, where either node may win.
	split atomic.Bool
	// These belong to the steps.
	thaw    func()
	cutOffs int
}

func newSite(r *faults.Round, k clusterKind) *site {
	s := &site{
		Round: r, rig: rigOn(r.T, r.Cluster, r.Dir), clusterKind: k, hosts: map[ipc.NodeID]*faults.Host{},
		mounts: map[ipc.NodeID]*os.File{}, mountSpaces: map[ipc.NodeID]*os.File{}, sockets: map[ipc.NodeID]*os.File{},
	}
	s.describe()
	client := []string{"web-client", webAddress, "200ms", "1s"}
	if k.protection != "" {
		client[0] = "redis-client"
	}
	s.watch(webAddress)
	s.answers = testenv.Start(r.T, nil, func(context.Context) *exec.Cmd {
		return testenv.Isolate(s.outside.Command(r.Ctx, s.expand("@test"), client...))
	}).Stdout
	r.Keep("answers", s.answers.String)
	r.Unsettled, r.AfterStep = s.unsettled, s.afterStep
	for _, id := range s.ids {
		s.mounts[id], s.mountSpaces[id], s.sockets[id] = s.open(id, "mounts"), s.open(id, "ns/mnt"), s.open(id, "net/unix")
		s.hosts[id] = &faults.Host{Node: s.Node(id), Guarded: k.protection != "", Read: func(_ context.Context, out io.Reader) { s.read(id, out) }}
		s.hosts[id].Prepare = func(ctx context.Context) ([]*exec.Cmd, error) {
			return []*exec.Cmd{s.failover(ctx, id, "serve", "-json", "-config", "@dir/failover.toml", "-state-dir", s.stateDir(id))}, nil
		}
		r.Supervise(s.hosts[id])
	}
	cut := s.switchOff
	s.cut.Store(&cut)
	r.Go(s.watchNodes)
	return s
}

// describe writes the file, and what that needs.
func (s *site) describe() {
	s.text = s.protection
	if s.protection == underFence {
		s.write("fence_test", fenceAgent)
		for _, id := range s.ids {
			s.text += fmt.Sprintf("node.node%d.plug = %[1]d\n", id)
		}
	}
	own := `{command = ["sh", "-c", "@sh; exec 9>once.ID; flock -n 9 || echo $node >>overlaps; exec sleep 1d"]}`
	if s.protection == "" {
		s.text += webService
	} else {
		require.Zero(s.T, os.Geteuid(), "only root can mount ext4")
		s.shell(1, "truncate -s 16M @dir/disk; mkfs.ext4 -q @dir/disk")
		s.write("redis.conf", redisConf)
		s.text, own = s.text+redisService, "@fake(ID)"
	}
	for _, id := range s.ids {
		order := fmt.Sprintf("'node%d'", id)
		for _, other := range s.others(id) {
			order += fmt.Sprintf(", 'node%d'", other)
		}
		s.text += fmt.Sprintf("[service.own%d]\nnodes = [%s]\nfailback = true\nresource = [%s]\n", id, order, strings.ReplaceAll(own, "ID", fmt.Sprint("own", id)))
	}
	s.write("failover.toml", s.text)
}

func (s *site) stateDir(id ipc.NodeID) string { return s.path(fmt.Sprintf("node%d.state", id)) }

// failover prepares the test binary, which has the fake watchdog. Filesystem wants modprobe to exist, and must not run it.
func (s *site) failover(ctx context.Context, id ipc.NodeID, args ...string) *exec.Cmd {
	for i := range args {
		args[i] = s.expand(args[i])
	}
	cmd := clitest.Command(ctx, s.T, s.Node(id), args...)
	cmd.Env = append(cmd.Env, "OCF_ROOT="+s.root+"/ocf", "MODPROBE=false")
	return cmd
}

// run runs a command line that has to exit with a status, unless that is negative, and to print a match of a pattern.
func (s *site) run(id ipc.NodeID, line string, status int, pattern string) {
	cmd := s.failover(s.Ctx, id, strings.Fields(line)...)
	out, _ := cmd.CombinedOutput() // The status is in ProcessState.
	if s.Ctx.Err() == nil && (status >= 0 && cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(pattern).Match(out)) {
		s.Fail(fmt.Errorf("on node %d, %q should give %d and %q, but gave %v:\n%s", id, line, status, pattern, cmd.ProcessState, out))
	}
	s.Count("subcommands", 1)
}

// redisPID is 0 if there is none.
func (s *site) redisPID(id ipc.NodeID) (pid int) {
	text, _ := os.ReadFile(filepath.Join(s.Node(id).IPC().SocketDir, "redis/redis-server.pid"))
	if _, err := fmt.Sscan(string(text), &pid); err != nil && s.protection != "" {
		s.Fail(fmt.Errorf("redis has no pid file on node %d", id))
	}
	return pid
}

// read keeps a daemon's events. Tokens must rise, and a healthy node must keep the service.
func (s *site) read(id ipc.NodeID, out io.Reader) {
	log, err := os.OpenFile(s.path(fmt.Sprintf("node%d.log", id)), os.O_WRONLY|os.O_APPEND, 0)
	s.Fail(err)
	defer log.Close()
	for lines := bufio.NewScanner(out); lines.Scan(); {
		fmt.Fprint(log, timeFirst.ReplaceAllString(lines.Text(), "$2 $1}")+"\n")
		var e struct {
			Kind, Service, Error string
			Token                uint64 `json:",string"`
		}
		s.Fail(json.Unmarshal(lines.Bytes(), &e))
		switch {
		case e.Service != "app":
		case e.Kind == "started":
			if s.Count("starts", 1); s.token.Swap(e.Token) > e.Token {
				s.Fail(fmt.Errorf("the token has fallen to %d on node %d", e.Token, id))
			}
		case e.Kind == "stopped" && s.Healthy(id) && !s.split.Load():
			s.Fail(fmt.Errorf("the healthy node %d has stopped the service: %s", id, e.Error))
		}
	}
}

// switchOff is the fence and the watchdog. The node boots again once the others have had the time to go on without it.
func (s *site) switchOff(id ipc.NodeID, how string) {
	switch suspect := s.suspect.Load(); {
	case s.isOff(id):
	case s.split.Load():
		if s.isOff(3-id) && (suspect != anyNode || s.Healthy(1) || s.Healthy(2)) {
			s.Fail(errors.New("both nodes are fenced"))
		}
	case suspect == anyNode && s.Healthy(id), suspect != anyNode && suspect != uint32(id):
		s.Fail(fmt.Errorf("the healthy node %d is %s", id, how))
	}
	if s.Do(faults.Step{Action: faults.PowerOff, Node: id}) { // It also waits for a loss of power that is under way.
		s.Count("nodes "+how, 1)
		time.AfterFunc(5*time.Second, func() { s.Do(faults.Step{Action: faults.PowerOn, Node: id}) })
	}
}

func (s *site) isOff(id ipc.NodeID) bool { return s.Node(id).Context().Err() != nil }

func (s *site) afterStep(step faults.Step) {
	if step.Action.IsFault() && (step.Action != faults.PowerOff || step.At != 0) {
		s.split.Store(s.twoNode() && step.Sides != nil)
	}
	switch id := step.Node; step.Action {
	case faults.Partition: // Every other node that is cut off alone has all of failover frozen too.
		if p := s.hosts[step.Sides[0][0]].Member(); len(step.Sides[0]) == 1 && p != nil {
			if s.cutOffs++; s.cutOffs%2 == 1 {
				_, s.thaw = freezeProgram(p.Pid)
				s.Count("nodes frozen and cut off", 1)
			}
		}
	case faults.Heal:
		if s.thaw != nil {
			s.thaw()
			s.thaw = nil
		}
	case faults.PowerOff:
		s.wipe(id)
		if s.has(s.mounts[id], " /run/db ") {
			umount := exec.Command("nsenter", "--mount=/proc/self/fd/3", "umount", "--lazy", "/run/db")
			umount.ExtraFiles = []*os.File{s.mountSpaces[id]}
			s.Fail(umount.Run())
		}
		// A record of holders counts for one boot, but a test node keeps the machine's boot id.
		records, _ := filepath.Glob(s.stateDir(id) + "/serve/*/holders.*")
		for _, file := range append(records, filepath.Join(s.Node(id).IPC().SocketDir, "redis")) {
			s.Fail(os.RemoveAll(file))
		}
	}
}

func (s *site) has(file *os.File, text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	table, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	s.Fail(err)
	return bytes.Contains(table, []byte(text))
}

// copies returns the nodes that have power and any part of the service: the address, the mount or redis's socket.
func (s *site) copies() (nodes []ipc.NodeID) {
	owners := s.owners(webAddress)
	for _, id := range s.ids {
		if !s.isOff(id) && (slices.Contains(owners, id) || s.has(s.mounts[id], " /run/db ") || s.has(s.sockets[id], "redis.sock")) {
			nodes = append(nodes, id)
		}
	}
	return nodes
}

// watchNodes looks twice, since one look can span a move. It also wants each answer of redis to be higher than the last.
func (s *site) watchNodes() {
	for seen, last := 0, 0; faults.Pause(s.Ctx, 50*time.Millisecond); {
		if nodes := s.copies(); len(nodes) > 1 && slices.Equal(nodes, s.copies()) {
			s.Fail(fmt.Errorf("parts of the service are on the nodes %v", nodes))
		}
		for line := range strings.Lines(s.answers.String()[seen:]) {
			var at, value int
			if _, err := fmt.Sscan(line, &at, &value); err == nil && value <= last {
				s.Fail(fmt.Errorf("redis has lost data: it answers %d after %d", value, last))
			}
			seen, last = seen+len(line), value
		}
	}
}

func (s *site) bootedAfter(t time.Time) bool {
	return slices.ContainsFunc(s.Log(), func(e faults.Entry) bool { return e.Action == faults.PowerOn && e.Began.After(t) })
}

// unserved wants the address on one of some nodes, and a recent answer from after a time.
func (s *site) unserved(since time.Time, nodes []ipc.NodeID) error {
	owners := s.owners(webAddress)
	if s.split.Load() && len(nodes) == 1 && len(owners) == 1 && (s.isOff(3-owners[0]) || s.bootedAfter(since)) {
		return nil // The winner may be on the other side of the client.
	}
	var at int64
	var answer string
	text := strings.TrimSpace(s.answers.String())
	_, _ = fmt.Sscan(text[strings.LastIndex(text, "\n")+1:], &at, &answer)
	if len(owners) != 1 || !slices.Contains(nodes, owners[0]) || answer == "lost" || at < max(since.UnixMicro(), time.Now().Add(-time.Second).UnixMicro()) {
		return fmt.Errorf("the client is not served by one of %v, and the address is on %v", nodes, owners)
	}
	return nil
}

// unsettled also wants all services to run, and if all nodes are named, each of those to stand by.
func (s *site) unsettled(since time.Time, nodes []ipc.NodeID) error {
	places, split := nodes, s.split.Load() && len(nodes) == 1
	if !split && s.bootedAfter(since) { // A node that is back before its lease has ended may get its services again.
		places = s.ids
	}
	if err := s.unserved(since.Add(time.Second), places); err != nil || split {
		return err
	}
	return s.unlessStatus(nodes[0], fmt.Sprint("all runs on ", places), func(status control.Status) bool {
		return !slices.ContainsFunc(status.Services, func(s control.ServiceStatus) bool {
			return s.State != "running" || !slices.Contains(places, s.Node) || len(s.Standby) < len(nodes)-1 || len(s.Fencing) > 0
		})
	})
}
