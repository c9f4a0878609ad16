// Package child runs a command whose whole tree of processes can be relied on to
// end, whatever groups and sessions they make: when the command exits, when it is
// stopped or killed, and when this program dies, even by SIGKILL.
//
// Two copies of this program stand between it and the command, and supervisor.go
// has their code. The tree is out of reach only if both are killed. A process that
// may not be signalled, as under sudo, is waited for.
package child

import (
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Command says what to run.
type Command struct {
	// Args are the program, which is looked up in PATH, and its arguments. A script
	// without a #! line is run by /bin/sh.
	Args []string
	// Env is added to this program's environment.
	Env []string
	// Stdin and Stdout default to the null device, and Stderr to this program's. The
	// other descriptors that it has inherited are passed on, so it must not close them after a start.
	Stdin, Stdout, Stderr *os.File
	// Hold, if not nil, stays open after this program's death until the tree has ended.
	Hold *os.File
	// Lease, if not nil, ends the tree without the help of this program.
	Lease *Lease
	// Grace is the time from SIGTERM to SIGKILL, both for [Process.Stop] and for the
	// processes that the command leaves behind when it exits.
	Grace time.Duration
	// Daemonizes lets those processes live, unless the command was stopped or killed.
	Daemonizes bool
	// Foreground keeps the command in this program's process group, where it can use
	// the terminal. Otherwise it leads a session of its own.
	//
	// The terminal can then stop this program, which could not read that its lock is
	// lost. So if input arrives on the socket Hold while this program is stopped, the
	// tree is killed, and then the socket is shut down for writing.
	Foreground bool
}

// A Process is a running command with its descendants.
type Process struct {
	pid    int
	orders *os.File // The supervisor kills the tree when this pipe is closed.
	stop   func()
	done   chan struct{}
	end    report
	err    error
}

// ErrUnsupervised is the error of a [Process] whose supervisors were both killed.
var ErrUnsupervised = errors.New("the command's supervisors were killed, so processes that it started may still run")

var errNoSupervisor = errors.New("its supervisor has ended")

// IgnoreSuspend makes this program ignore the terminal's Ctrl-Z, which would stop
// it and leave its commands running unwatched. The commands do not inherit this
// setting.
func IgnoreSuspend() { signal.Notify(suspensions, syscall.SIGTSTP) }

var suspensions = make(chan os.Signal, 1) // which nobody reads

// ignoredAtStart is passed on to commands, also if this program has since caught
// those signals.
var ignoredAtStart = slices.DeleteFunc([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT},
	func(sig syscall.Signal) bool { return !signal.Ignored(sig) })

// LookPath finds a program as a shell does. Unlike [exec.LookPath], it accepts a
// relative directory in PATH.
func LookPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}

// Start starts the command.
func (c Command) Start() (*Process, error) {
	path, err := LookPath(c.Args[0])
	if err != nil {
		return nil, err
	}
	lease := cmp.Or(c.Lease, new(Lease))
	p, err := c.start(job{
		Expiry: lease.Expiry, Margin: lease.Margin, SharedLease: lease.Shared != nil,
		Path: path, Args: c.Args, Env: (&exec.Cmd{Env: append(os.Environ(), c.Env...)}).Environ(), Ignored: ignoredAtStart,
		Grace: c.Grace, Daemonizes: c.Daemonizes, Foreground: c.Foreground, Starter: os.Getpid(),
	})
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", c.Args[0], err)
	}
	return p, nil
}

func (c Command) start(j job) (*Process, error) {
	supervisor, orders, reports, alive, err := c.startSupervisor()
	if err != nil {
		return nil, err
	}
	encoder, decoder := gob.NewEncoder(orders), json.NewDecoder(reports)
	if _, err := alive.Read(make([]byte, 1)); err != nil {
		_, _, _ = orders.Close(), reports.Close(), alive.Close()
		if end, err := supervisor.Wait(); err == nil && !c.Foreground && endedByGroupSignal(end) {
			return c.start(j)
		}
		return nil, errNoSupervisor
	}
	var started report
	if encoder.Encode(j) != nil || decoder.Decode(&started) != nil {
		started.Error = errNoSupervisor.Error()
	}
	p := &Process{pid: started.PID, orders: orders, done: make(chan struct{})}
	p.stop = sync.OnceFunc(func() { _ = encoder.Encode(true) }) // It may have ended.
	go func() {
		defer close(p.done)
		defer reports.Close()
		defer alive.Close()
		_, _ = alive.Read(make([]byte, 1)) // Unlike Wait, this takes no thread and lets the runtime sleep.
		outer, err := supervisor.Wait()
		_ = orders.Close() // The inner supervisor must not go on alone.
		if decoder.Decode(&p.end) != nil {
			p.end.Status = 128 + int(syscall.SIGKILL)
			if err != nil || !outer.Success() {
				p.err = ErrUnsupervised
			}
		}
	}()
	if started.Error != "" {
		p.Kill()
		return nil, errors.New(started.Error)
	}
	return p, nil
}

// endedByGroupSignal reports whether a supervisor has died of a signal that was meant for
// this program's process group, as a Ctrl-C is. That can reach it just after the fork.
func endedByGroupSignal(end *os.ProcessState) bool {
	status, _ := end.Sys().(syscall.WaitStatus)
	return slices.Contains([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}, status.Signal())
}

// startSupervisor starts the outer supervisor, and returns the pipes to and from it.
func (c Command) startSupervisor() (supervisor *os.Process, orders, reports, alive *os.File, err error) {
	null, err1 := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	theirOrders, orders, err2 := os.Pipe()
	reports, theirReports, err3 := os.Pipe()
	alive, theirAlive, err4 := os.Pipe()
	inherited, err5 := inheritedDescriptors()
	defer null.Close()
	defer theirOrders.Close()
	defer theirReports.Close()
	defer theirAlive.Close()
	var pid int
	if err = errors.Join(err1, err2, err3, err4, err5); err == nil {
		fd := func(f *os.File) uintptr {
			if f == nil {
				return null.Fd()
			}
			return f.Fd()
		}
		files := slices.Concat([]uintptr{fd(c.Stdin), fd(c.Stdout), fd(cmp.Or(c.Stderr, os.Stderr))}, inherited)
		pid, err = syscall.ForkExec(self, []string{outerName, strconv.Itoa(len(files))}, &syscall.ProcAttr{
			Files: append(files, fd(theirOrders), fd(theirReports), fd(c.Hold), fd(cmp.Or(c.Lease, new(Lease)).file()), fd(theirAlive)),
			Sys:   &syscall.SysProcAttr{Setsid: !c.Foreground},
		})
	}
	if err != nil {
		_, _, _ = orders.Close(), reports.Close(), alive.Close()
		return nil, nil, nil, nil, err
	}
	supervisor, _ = os.FindProcess(pid) // It cannot fail on Unix.
	return supervisor, orders, reports, alive, nil
}

// inheritance keeps the first list that was made. What a Go program opens later is closed on exec.
var inheritance atomic.Pointer[[]uintptr]

// inheritedDescriptors lists the descriptors from 3 to the last that stays open
// across exec, with -1 in place of those that do not. ForkExec overwrites a few numbers
// past its list, so those just below the limit are left out, and are inherited anyway.
func inheritedDescriptors() (list []uintptr, err error) {
	if known := inheritance.Load(); known != nil {
		return *known, nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if fd < 3 || uint64(fd)+16 > limit.Cur {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			for len(list) <= fd-3 {
				list = append(list, ^uintptr(0))
			}
			list[fd-3] = uintptr(fd)
		}
	}
	if err == nil {
		inheritance.Store(&list)
	}
	return list, err
}

// PID returns the id of the command's own process.
func (p *Process) PID() int { return p.pid }

// Stop sends SIGTERM to the tree, and SIGKILL to what is left of it after
// [Command.Grace]. It does not wait.
func (p *Process) Stop() { p.stop() }

// Kill kills the tree at once, and is then [Process.Wait].
func (p *Process) Kill() int {
	_ = p.orders.Close() // It may be closed already.
	return p.Wait()
}

// Done is closed once the whole tree has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ended reports whether the whole tree has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the end of the tree, and returns the exit status, or 128 plus the
// signal that has ended the command.
func (p *Process) Wait() int {
	<-p.done
	return p.end.Status
}

// LeftBehind waits too, and reports whether the command has exited by itself while
// processes that it had started still ran, as one that daemonizes does.
func (p *Process) LeftBehind() bool {
	<-p.done
	return p.end.LeftBehind
}

// Expired waits too, and reports whether the tree was killed because its [Lease] had run out.
func (p *Process) Expired() bool {
	<-p.done
	return p.end.Expired
}

// Err waits too, and returns [ErrUnsupervised] if the tree may not have ended after all.
func (p *Process) Err() error {
	<-p.done
	return p.err
}
