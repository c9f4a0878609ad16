package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// machines are a rig's nodes, with their power switches and watchdogs, and a watcher of their addresses.
type machines struct {
	*ipctest.Cluster
	ids     []ipc.NodeID
	outside *ipctest.Node // It runs no corosync.
	root    string
	owner   testing.TB
	// These stay open through a node's loss of power.
	routes, networks map[ipc.NodeID]*os.File
	// cut, if set, takes a node's power for the fence and the watchdog, and calls wipe.
	cut atomic.Pointer[func(id ipc.NodeID, how string)]

	mu        sync.Mutex
	addresses []string
	switched  []string
}

// start runs the devices and the watcher until the test ends, and then ends all processes.
func (m *machines) start(tb testing.TB) {
	m.owner, m.routes, m.networks = tb, map[ipc.NodeID]*os.File{}, map[ipc.NodeID]*os.File{}
	require.NoError(tb, os.Mkdir(m.powerDir(), 0o700))
	for _, id := range m.ids {
		m.routes[id], m.networks[id] = m.open(id, "net/fib_trie"), m.open(id, "ns/net")
	}
	var running sync.WaitGroup
	tb.Cleanup(running.Wait)
	running.Go(func() {
		for ; tb.Context().Err() == nil; time.Sleep(25 * time.Millisecond) {
			m.switchPower()
			m.lookForTwins()
		}
		assert.NoError(tb, m.Close())
	})
}

// open opens a file of /proc/self as a node's processes see it.
func (m *machines) open(id ipc.NodeID, name string) *os.File {
	cmd := m.Node(id).Command(m.owner.Context(), "sh", "-c", "echo; exec sleep 300")
	ready, err := cmd.StdoutPipe()
	require.NoError(m.owner, err)
	require.NoError(m.owner, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	_, err = fmt.Fscanln(ready)
	require.NoError(m.owner, err)
	f, err := os.Open(fmt.Sprintf("/proc/%d/%s", cmd.Process.Pid, name))
	require.NoError(m.owner, err)
	m.owner.Cleanup(func() { _ = f.Close() })
	return f
}

// powerDir has a file NODE.fence while a fence waits, and NODE.watchdog with the deadline of an armed watchdog.
func (m *machines) powerDir() string { return filepath.Join(m.root, "power") }

func (m *machines) fenceCommand() string {
	return "cd " + m.powerDir() + "; : >node$LOCKD_NODE.fence; while test -e node$LOCKD_NODE.fence; do sleep 0.05; done"
}

// A fakeWatchdog is the file in which a daemon tells the test when to switch its node off.
type fakeWatchdog string

func openFakeWatchdog(dir string) (lock.Guard, error) {
	node, err := os.Hostname()
	return fakeWatchdog(filepath.Join(dir, node+".watchdog")), err
}

// Arm makes a symbolic link, since renaming a file over another would wait for the disk.
func (w fakeWatchdog) Arm(deadline time.Time) error {
	if err := os.Symlink(deadline.Format(time.RFC3339Nano), string(w)+".new"); err != nil {
		return err
	}
	return os.Rename(string(w)+".new", string(w))
}

func (w fakeWatchdog) Disarm() error      { return os.RemoveAll(string(w)) }
func (fakeWatchdog) Delay() time.Duration { return 3 * time.Second }

// watchdogDeadline returns when a node is reset, and whether it is armed at all.
func (m *machines) watchdogDeadline(id ipc.NodeID) (time.Time, bool) {
	text, _ := os.Readlink(fmt.Sprintf("%s/node%d.watchdog", m.powerDir(), id))
	deadline, err := time.Parse(time.RFC3339Nano, text)
	return deadline, err == nil
}

func (m *machines) switchPower() {
	for _, id := range m.ids {
		request := fmt.Sprintf("%s/node%d.fence", m.powerDir(), id)
		if deadline, armed := m.watchdogDeadline(id); armed && time.Now().After(deadline) {
			m.powerOff(id, "reset")
		} else if _, err := os.Stat(request); err == nil {
			m.powerOff(id, "fenced")
			assert.NoError(m.owner, os.Remove(request))
		}
	}
}

func (m *machines) powerOff(id ipc.NodeID, how string) {
	if cut := m.cut.Load(); cut != nil {
		(*cut)(id, how)
		return
	}
	if m.Node(id).Context().Err() != nil {
		return
	}
	m.mu.Lock()
	m.switched = append(m.switched, fmt.Sprintf("node%d %s", id, how))
	m.mu.Unlock()
	m.removeFiles(id) // On a busy machine, PowerOff takes longer than a watchdog may.
	assert.NoError(m.owner, m.Node(id).PowerOff())
	m.wipe(id)
}

func (m *machines) removeFiles(id ipc.NodeID) {
	for _, pattern := range []string{"%s/up.node%d.*", "%s/*/up.node%d.*", "%s/power/node%d.watchdog*"} {
		files, _ := filepath.Glob(fmt.Sprintf(pattern, m.root, id))
		for _, file := range files {
			assert.NoError(m.owner, os.RemoveAll(file))
		}
	}
}

// wipe takes from a node without power its floating addresses, its fake resources and its watchdog.
func (m *machines) wipe(id ipc.NodeID) {
	m.removeFiles(id)
	for _, address := range m.watched() {
		flush := m.outside.Command(context.Background(), "nsenter", "--net=/proc/self/fd/3", "ip", "address", "flush", "to", address)
		flush.ExtraFiles = []*os.File{m.networks[id]}
		out, err := flush.CombinedOutput()
		assert.NoError(m.owner, err, "%s", out)
	}
}

// switchedOff returns each loss of power so far, such as "node1 fenced" or "node2 reset".
func (m *machines) switchedOff() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.switched)
}

// watch has the test fail if an IPv4 address is ever on two nodes.
func (m *machines) watch(address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.addresses = append(m.addresses, address)
}

func (m *machines) watched() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.addresses)
}

// lookForTwins looks twice, since one look at the nodes in turn can span a move.
func (m *machines) lookForTwins() {
	for _, address := range m.watched() {
		if first := m.owners(address); len(first) > 1 && slices.Equal(first, m.owners(address)) && !m.owner.Failed() {
			m.owner.Errorf("at %v, %s is on the nodes %v", time.Now(), address, first)
		}
	}
}

// owners returns the nodes that have an address.
func (m *machines) owners(address string) (ids []ipc.NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range m.ids {
		table, err := io.ReadAll(io.NewSectionReader(m.routes[id], 0, 1<<20))
		assert.NoError(m.owner, err)
		if bytes.Contains(table, []byte(address+"\n")) {
			ids = append(ids, id)
		}
	}
	return ids
}
