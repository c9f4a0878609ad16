package child

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The inner supervisor is the command's parent, and does the work. The outer one is
// the inner one's parent, and only kills the tree if that dies. Both are child
// subreapers, so that orphans become their children and stay in the tree.
//
// A signal for this program or the command, sent by name or to a process group, must not
// end them. So they have names and arguments of their own, leave the session, and catch
// all signals.
const (
	self      = "/proc/self/exe"
	outerName = "(outer supervisor)"
	innerName = "(inner supervisor)"
)

// A job is the first value on the pipe of orders. A second value stops the command,
// and the pipe's end kills it.
type job struct {
	Path                   string
	Args, Env              []string
	Ignored                []syscall.Signal
	Grace, Expiry, Margin  time.Duration
	Daemonizes, Foreground bool
	SharedLease            bool
	Starter                int
}

// A report is sent when the command has started, and when its tree has ended. It is
// in JSON, since a decoder of gob would compile itself anew for each command.
type report struct {
	PID        int
	Error      string
	Status     int
	LeftBehind bool
	Expired    bool
}

// init turns a copy of this program into a supervisor. Its argument is the first of
// five descriptors: the orders, the reports, [Command.Hold], the file of the [Lease], and
// a pipe that gives a byte when the outer supervisor is ready, and ends when that does.
func init() {
	if len(os.Args) != 2 || os.Args[0] != outerName && os.Args[0] != innerName {
		return
	}
	signal.Notify(make(chan os.Signal, 1))
	first, _ := strconv.Atoi(os.Args[1])
	t, err := newTree()
	switch {
	case err != nil:
	case os.Args[0] == outerName:
		err = superviseOuter(t, first+4)
	default:
		superviseInner(t, first)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot supervise a command:", err)
		os.Exit(1)
	}
	syscall.Exit(0) // Under the race detector, os.Exit would sleep for a second.
}

func superviseOuter(t *tree, alive int) (err error) {
	syscall.CloseOnExec(alive)
	t.root, err = syscall.ForkExec(self, []string{innerName, os.Args[1]}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
	if err != nil {
		return err
	}
	_, _ = syscall.Setsid() // It fails only for a group's leader.
	_, _ = syscall.Write(alive, []byte{0})
	for t.reap(); t.root != 0; t.reap() {
		<-t.changed
	}
	if t.status != 0 {
		t.kill()
	}
	return nil
}

// superviseInner ignores errors from its reports, since the starter may be dead.
func superviseInner(t *tree, first int) {
	for fd := first; fd < first+4; fd++ {
		syscall.CloseOnExec(fd)
	}
	orders := gob.NewDecoder(os.NewFile(uintptr(first), "orders"))
	reports, hold := json.NewEncoder(os.NewFile(uintptr(first+1), "reports")), first+2
	var j job
	if orders.Decode(&j) != nil {
		return // The starter is dead.
	}
	expired, err := j.watchLease(os.NewFile(uintptr(first+3), "lease"))
	if err == nil {
		t.root, err = j.start()
	}
	if err != nil {
		_ = reports.Encode(report{Error: err.Error()})
		return
	}
	_, _ = syscall.Setsid() // only now, so that the command could inherit the session
	_ = reports.Encode(report{PID: t.root})

	// These goroutines end with the process.
	stop, kill, unread := make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	go func() {
		for orders.Decode(new(bool)) == nil {
			stop <- struct{}{}
		}
		close(kill)
	}()
	if j.Foreground {
		go func() {
			awaitInputWhileStopped(hold, j.Starter)
			close(unread)
		}()
	}

	var end report
	var overdue <-chan time.Time
	terminate := func() {
		if overdue == nil {
			overdue = time.After(j.Grace)
			t.signal(syscall.SIGTERM, syscall.SIGCONT)
		}
	}
	for t.reap() {
		if t.root == 0 && overdue == nil {
			if end.LeftBehind = true; j.Daemonizes {
				break
			}
			terminate()
		}
		select {
		case <-t.changed:
		case <-stop:
			terminate()
		case <-overdue:
			t.kill()
		case <-kill:
			t.kill()
		case <-expired:
			end.Expired = true
			t.kill()
		case <-unread:
			t.kill()
			_ = syscall.Shutdown(hold, syscall.SHUT_WR)
		}
	}
	end.Status = t.status
	_ = reports.Encode(end)
	_ = syscall.Kill(os.Getppid(), syscall.SIGCONT) // The outer one may have been stopped too.
}

func (j job) start() (pid int, err error) {
	for _, sig := range j.Ignored {
		signal.Ignore(sig)
	}
	attr := &syscall.ProcAttr{Env: j.Env, Files: []uintptr{0, 1, 2}, Sys: dieWithParent(&syscall.SysProcAttr{Setsid: !j.Foreground})}
	pid, err = syscall.ForkExec(j.Path, j.Args, attr)
	if errors.Is(err, syscall.ENOEXEC) {
		return syscall.ForkExec("/bin/sh", slices.Concat([]string{"/bin/sh", j.Path}, j.Args[1:]), attr)
	}
	return pid, err
}

// awaitInputWhileStopped returns when fd can be read, and the process that should
// read it is stopped.
func awaitInputWhileStopped(fd, reader int) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); err == nil {
			if state, _ := readStat(reader); state == "T" {
				return
			}
		}
	}
}
