package ipctest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// offMarker is a path in the node's directory. The file exists once the node has
// been powered off under the directory's present name.
func (n *namespaceNode) offMarker() string {
	return filepath.Join(hostDir, filepath.Base(n.dir)+".off")
}

// powerOff stops all processes before it kills any, so that none sees another die.
// The daemon is first, so that it tells no peer of a client that has gone.
func (n *namespaceNode) powerOff(dir string, off func()) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errClosed
	}
	if err := os.WriteFile(filepath.Join(n.dir, n.offMarker()), nil, 0o644); err != nil {
		return err
	}
	if n.daemon.running() {
		_ = n.daemon.signal(syscall.SIGSTOP) // fails only if it has exited
	}
	processes, err := n.stopProcesses()
	n.daemon.end()
	for _, p := range processes {
		_ = p.Kill() // fails only if it has exited
		_ = p.Release()
	}
	if err = errors.Join(err, n.waitForProcesses()); err != nil {
		return err
	}
	if err := os.Rename(n.dir, dir); err != nil {
		return err
	}
	n.dir = dir
	off()
	return nil
}

// stopProcesses stops the node's processes, and those that they start meanwhile.
func (n *namespaceNode) stopProcesses() ([]*os.Process, error) {
	stopped := map[int]*os.Process{}
	for {
		before := len(stopped)
		pids, err := n.pids()
		for _, pid := range pids {
			if stopped[pid] == nil {
				stopped[pid], _ = os.FindProcess(pid)    // never fails on Linux
				_ = stopped[pid].Signal(syscall.SIGSTOP) // fails only if it has exited
			}
		}
		if err != nil || len(stopped) == before {
			return slices.Collect(maps.Values(stopped)), err
		}
	}
}

// waitForProcesses waits until the node has none. It kills the child of any fork
// that was under way when its parent was stopped.
func (n *namespaceNode) waitForProcesses() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return poll(ctx, time.Millisecond, func() (bool, error) {
		pids, err := n.pids()
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // fails only if it has exited
		}
		return len(pids) == 0, err
	})
}

// pids lists the processes in the node's UTS namespace, as the cleaner finds them,
// except the one that holds the namespaces.
func (n *namespaceNode) pids() (pids []int, err error) {
	uts := func(pid int) (string, error) { return os.Readlink(fmt.Sprintf("/proc/%d/ns/uts", pid)) }
	holder := n.holder.cmd.Process.Pid
	own, err := uts(holder)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || pid == holder {
			continue
		}
		if other, _ := uts(pid); other == own { // fails for the dead, and for other users' processes
			pids = append(pids, pid)
		}
	}
	return pids, err
}
