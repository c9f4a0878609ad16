package ipctest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A namespaceNode is a node of the namespaces backend.
type namespaceNode struct {
	cluster *namespaces
	holder  *script
	logPath string

	mu       sync.Mutex
	dir      string  // the node's /run and /tmp
	daemon   *daemon // the latest, or nil
	closed   bool
	finalLog string // once closed
}

// A daemon is one run of corosync.
type daemon struct {
	process *os.Process
	exited  chan struct{}
	status  error // set before exited is closed

	// Guarded by the node's mutex.
	logRead    int64 // how much of the log went into membership
	membership membership
}

func (d *daemon) running() bool {
	if d == nil {
		return false
	}
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

func (d *daemon) signal(sig syscall.Signal) error {
	err := d.process.Signal(sig)
	if errors.Is(err, os.ErrProcessDone) {
		return errNotRunning
	}
	return err
}

// end kills the daemon if it is running, and waits until it is gone.
func (d *daemon) end() {
	if d != nil {
		_ = d.process.Kill() // fails only if it has exited
		<-d.exited
	}
}

func (d *daemon) wait(ctx context.Context) error {
	if !d.running() {
		return nil
	}
	select {
	case <-d.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *namespaceNode) socketDir() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dir
}

// enter returns the start of a command line that runs on the node, in the
// same process.
func (n *namespaceNode) enter() []string {
	return n.cluster.enter(n.holder, "--net", "--mount", "--uts")
}

// shareTmp brings the node's view of the host's /tmp up to date.
func (n *namespaceNode) shareTmp() error {
	if n.closed {
		return errClosed
	}
	return mirror("/tmp", n.dir)
}

func (n *namespaceNode) command(ctx context.Context, name string, args []string) *exec.Cmd {
	var err error
	if !strings.Contains(name, "/") {
		name, err = lookPath(name)
	}
	n.mu.Lock()
	err = errors.Join(err, n.shareTmp())
	off := filepath.Join("/run", n.offMarker())
	n.mu.Unlock()

	// Entering a mount namespace changes to its root, so one shell notes the
	// working directory before, and another goes back to it. The second also
	// ends a command that reaches the node only after it was powered off.
	const run = `[ ! -e "$1" ] || kill -KILL $$; shift; cd "$IPCTEST_DIR" && unset IPCTEST_DIR && exec "$@"`
	cmd := exec.CommandContext(ctx, "/bin/sh", slices.Concat(
		[]string{"-c", `export IPCTEST_DIR="$PWD"; exec "$@"`, "ipctest"},
		n.enter(),
		[]string{"/bin/sh", "-c", run, "ipctest", off, name},
		args)...)
	cmd.Err = wrap("prepare a command", err)
	return cmd
}

func (n *namespaceNode) restart() error {
	corosync, err := lookPath("corosync")
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.shareTmp(); err != nil { // the program or a key file may be there
		return err
	}
	n.daemon.end()

	log, err := os.OpenFile(n.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	start, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	cmd := detached(append(n.enter(), corosync, "-f", "-c", "/etc/corosync/corosync.conf")...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}

	d := &daemon{process: cmd.Process, exited: make(chan struct{}), logRead: start}
	n.daemon = d
	err = n.cluster.cleaner.watchDaemon(d.process.Pid)
	go func() {
		d.status = cmd.Wait()
		n.cluster.cleaner.daemonExited(d.process.Pid)
		close(d.exited)
	}()
	return err
}

// withDaemon calls f under the lock, if a daemon is running.
func (n *namespaceNode) withDaemon(f func(d *daemon) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch d := n.daemon; {
	case n.closed:
		return errClosed
	case d.running():
		return f(d)
	case d != nil && d.status != nil:
		return fmt.Errorf("%w (%w)", errNotRunning, d.status)
	default:
		return errNotRunning
	}
}

func (n *namespaceNode) pid() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.daemon.running() {
		return 0
	}
	return n.daemon.process.Pid
}

func (n *namespaceNode) kill() error {
	return n.withDaemon(func(d *daemon) error {
		d.end()
		return nil
	})
}

func (n *namespaceNode) stop() error {
	return n.withDaemon(func(d *daemon) error {
		if err := d.signal(syscall.SIGSTOP); err != nil {
			return err
		}
		// Under a debugger the state is another, so the wait has a limit.
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return poll(ctx, time.Millisecond, func() (bool, error) {
			threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", d.process.Pid))
			if !d.running() || threads == nil {
				return false, errNotRunning
			}
			return !slices.ContainsFunc(threads, func(thread string) bool { // Each stops by itself.
				status, _ := os.ReadFile(thread) // One that has ended is not listed the next time.
				return !bytes.Contains(status, []byte("\nState:\tT"))
			}), err
		})
	})
}

func (n *namespaceNode) resume() error {
	return n.withDaemon(func(d *daemon) error { return d.signal(syscall.SIGCONT) })
}

func (n *namespaceNode) terminate(ctx context.Context) error {
	var signalled *daemon
	err := n.withDaemon(func(d *daemon) error {
		signalled = d
		if err := d.signal(syscall.SIGCONT); err != nil {
			return err
		}
		return d.signal(syscall.SIGTERM)
	})
	if err != nil {
		return err
	}
	return signalled.wait(ctx)
}

func (n *namespaceNode) wait(ctx context.Context) error {
	n.mu.Lock()
	d := n.daemon
	n.mu.Unlock()
	return d.wait(ctx)
}

func (n *namespaceNode) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.daemon.end()
	n.finalLog = n.readLog()
	n.closed = true
}
