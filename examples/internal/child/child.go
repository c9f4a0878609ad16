// Package child runs a command whose whole process group can be relied on to
// end: when the command exits, when it is killed, and when this program dies,
// even by SIGKILL.
//
// A process that leaves the group, as with setsid, is out of reach.
package child

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// A Command says what to run.
type Command struct {
	// Args are the program, which is looked up in PATH, and its arguments.
	Args []string
	// Env is added to this program's environment.
	Env []string
	// Stdin and Stdout default to the null device. Stderr is this program's.
	Stdin, Stdout *os.File
	// Hold, if not nil, stays open after this program's death until the group
	// has been killed.
	Hold *os.File
}

// A Process is a command that leads a process group of its own.
type Process struct {
	pid    int
	done   chan struct{}
	status int

	mu   sync.Mutex
	gone bool // the command has exited, so its id may belong to another group
}

// IgnoreSuspend makes this program ignore the terminal's Ctrl-Z, which would stop
// it and leave its commands running unwatched. The commands do not inherit this
// setting.
func IgnoreSuspend() { signal.Notify(suspensions, syscall.SIGTSTP) }

var suspensions = make(chan os.Signal, 1) // which nobody reads

// Start calls [IgnoreSuspend], and starts the command.
func (c Command) Start() (*Process, error) {
	IgnoreSuspend()
	path, err := exec.LookPath(c.Args[0])
	if err != nil {
		return nil, err
	}
	wd, err := startWatchdog(c.Hold)
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog for %s: %w", c.Args[0], err)
	}
	cmd := &exec.Cmd{
		Path:        self,
		Args:        slices.Concat([]string{launcherName, path}, c.Args),
		Stderr:      os.Stderr,
		ExtraFiles:  []*os.File{wd.pipeWriter},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
		Env:         append(os.Environ(), c.Env...),
	}
	if c.Stdin != nil {
		cmd.Stdin = c.Stdin
	}
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	if err := cmd.Start(); err != nil {
		wd.stop()
		return nil, fmt.Errorf("starting %s: %w", c.Args[0], err)
	}
	p := &Process{pid: cmd.Process.Pid, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the status tells
		p.status = shellStatus(cmd.ProcessState)
		p.mu.Lock()
		p.gone = true
		p.mu.Unlock()
		killGroup(p.pid)
		wd.stop()
	}()
	return p, nil
}

func shellStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// PID returns the id of the process and of its group.
func (p *Process) PID() int { return p.pid }

// Done is closed once the command has exited and the rest of its group is dead.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for that, and returns the exit status, or 128 plus the signal that
// has ended the command.
func (p *Process) Wait() int {
	<-p.done
	return p.status
}

// Signal sends a signal to the group.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.gone {
		_ = syscall.Kill(-p.pid, sig) // it may have just ended
	}
}

// Kill kills the group, and is then [Process.Wait].
func (p *Process) Kill() int {
	p.Signal(syscall.SIGKILL)
	return p.Wait()
}
