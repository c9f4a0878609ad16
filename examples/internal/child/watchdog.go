package child

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// watchScript reads a group's id, and kills the group when its input ends. It is a
// shell so that killing this program by name does not hit it too. It waits for the
// group to disappear for a limited time only, because kill succeeds on zombies
// too.
const watchScript = `trap '' HUP INT QUIT TERM
read -r group || exit
read -r _
n=0
while kill -s KILL -- "-$group" && [ $((n += 1)) -le 50 ]; do sleep 0.02; done`

// A watchdog kills a process group once this program is dead. The kernel's own
// parent-death signal would reach only the group's leader.
type watchdog struct {
	cmd        *exec.Cmd
	pipeWriter *os.File // the other end of its input
}

func startWatchdog(hold *os.File) (*watchdog, error) {
	input, pipeWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	cmd := exec.Command("/bin/sh", "-c", watchScript)
	cmd.Stdin, cmd.SysProcAttr = input, &syscall.SysProcAttr{Setsid: true}
	if hold != nil {
		cmd.ExtraFiles = []*os.File{hold}
	}
	if err := cmd.Start(); err != nil {
		_ = pipeWriter.Close()
		return nil, err
	}
	return &watchdog{cmd, pipeWriter}, nil
}

func (w *watchdog) stop() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
	_ = w.pipeWriter.Close()
}

// A command begins as a copy of this program under the name launcherName, which tells
// the watchdog its id and only then becomes the command. So the command never
// runs unwatched, whenever this program dies.
const (
	self         = "/proc/self/exe"
	launcherName = "(launcher)"
	watchdogFD   = 3
)

func init() {
	if len(os.Args) < 3 || os.Args[0] != launcherName {
		return
	}
	// To the terminal the command is a background job. SIGTTIN or SIGTTOU would stop
	// it for good, because no shell would continue it. With both ignored, a read
	// from the terminal fails and a write succeeds.
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
	pipeWriter := os.NewFile(watchdogFD, "watchdog")
	_, err := fmt.Fprintln(pipeWriter, os.Getpid())
	if _ = pipeWriter.Close(); err == nil {
		err = syscall.Exec(os.Args[1], os.Args[2:], os.Environ())
	}
	fmt.Fprintf(os.Stderr, "cannot run %s: %v\n", os.Args[1], err)
	os.Exit(126)
}

// killGroup returns once no process of a group can run any more.
func killGroup(id int) {
	for pause := time.Millisecond; syscall.Kill(-id, syscall.SIGKILL) == nil && groupLives(id); pause = min(2*pause, time.Second/10) {
		time.Sleep(pause)
	}
}

// groupLives reports whether a group has a process that is not a zombie. Zombies
// do not count, because it may be that nobody ever reaps them.
func groupLives(id int) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		// The name can contain any byte. The state, the parent and the group follow
		// its closing parenthesis.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) > 2 && string(fields[2]) == strconv.Itoa(id) && string(fields[0]) != "Z" {
			return true
		}
	}
	return false
}
