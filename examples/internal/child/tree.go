package child

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// A tree is the descendants of a supervisor.
type tree struct {
	root    int // the supervisor's own child, or 0 once that has ended
	status  int // the root's, as a shell gives it
	changed chan os.Signal
}

func newTree() (*tree, error) {
	if seen, _ := os.Readlink("/proc/self"); seen != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc belongs to another PID namespace")
	}
	t := &tree{changed: make(chan os.Signal, 1)}
	signal.Notify(t.changed, syscall.SIGCHLD)
	return t, becomeSubreaper()
}

// reap collects the children that have ended, and reports whether any is left. A
// subreaper without children has no descendants, so no fork can slip past this test.
func (t *tree) reap() bool {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case pid <= 0:
			return !errors.Is(err, syscall.ECHILD)
		case pid == t.root && status.Signaled():
			t.root, t.status = 0, 128+int(status.Signal())
		case pid == t.root:
			t.root, t.status = 0, status.ExitStatus()
		}
	}
}

// kill returns once the tree has ended.
func (t *tree) kill() {
	complain := time.After(5 * time.Second)
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Millisecond), backoff.WithMaxInterval(time.Second),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for t.reap() {
		left := t.signal(syscall.SIGKILL)
		select {
		case <-t.changed:
		case <-time.After(pauses.NextBackOff()):
		case <-complain:
			go fmt.Fprintln(os.Stderr, "waiting for processes that cannot be killed:", left) // Stderr may be blocked.
		}
	}
}

// signal sends signals to all descendants, and returns their ids. Parents come first,
// so that a shell does not go on to its next command.
func (t *tree) signal(signals ...syscall.Signal) []int {
	children := listChildren
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		children = scanChildren()
	}
	found := children(os.Getpid())
	for i := 0; i < len(found); i++ {
		found = append(found, children(found[i])...)
	}
	for _, pid := range found {
		for _, sig := range signals {
			_ = syscall.Kill(pid, sig) // It may have ended, or belong to another user.
		}
	}
	return found
}

// listChildren takes no longer on a machine with many processes, where hundreds of
// supervisors may have to kill at the same moment.
func listChildren(parent int) (children []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, file := range files {
		list, _ := os.ReadFile(file)
		for word := range bytes.FieldsSeq(list) {
			if pid, err := strconv.Atoi(string(word)); err == nil {
				children = append(children, pid)
			}
		}
	}
	return children
}

// scanChildren reads all processes, for a kernel without CONFIG_PROC_CHILDREN.
func scanChildren() func(parent int) []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			_, parent := readStat(pid)
			children[parent] = append(children[parent], pid)
		}
	}
	return func(parent int) []int { return children[parent] }
}

// readStat returns a process's state and parent, or zero values if it is gone.
func readStat(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// They follow the name, which is in parentheses and can contain any byte.
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return state, parent
}
