package faults

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

// Now reads a clock that all processes of the machine share, in nanoseconds.
func Now() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return now.Nano()
}

// TimeOfDay formats a time from [Now] as the logs do.
func TimeOfDay(t int64) string { return time.Now().Add(time.Duration(t - Now())).Format(clock) }

// A Host is a node's service manager.
type Host struct {
	Node *ipctest.Node
	// Prepare returns the commands of one start, with ctx as their context. The first is the
	// member, and the last its client, which may be the same. All end when the member does.
	Prepare func(ctx context.Context) ([]*exec.Cmd, error)
	// Read reads the client's output to its end.
	Read func(ctx context.Context, output io.Reader)
	// Guarded allows for a member that has itself killed.
	Guarded bool

	latest atomic.Pointer[start]
}

type start struct {
	kill           context.CancelFunc
	member, client atomic.Pointer[os.Process]
	frozen         atomic.Int64
	ended          chan struct{}
}

// Supervise keeps a host's programs running while its node has power. Call it before any step.
// The round fails if one of them does.
func (r *Round) Supervise(h *Host) {
	r.hosts[h.Node.ID()] = h
	h.latest.Store(&start{kill: func() {}})
	r.Go(func() {
		for Pause(r.Ctx, 50*time.Millisecond) {
			if power := h.Node.Context(); power.Err() == nil {
				r.Fail(h.run(power, r))
			}
		}
	})
}

// notEntered matches the complaint of a program that starts while its node's power goes off.
var notEntered = regexp.MustCompile(`^(nsenter|ipctest): `)

func (h *Host) run(power context.Context, r *Round) error {
	ctx, kill := context.WithCancel(r.Ctx)
	s := &start{kill: kill, ended: make(chan struct{})}
	h.latest.Store(s)
	defer close(s.ended)
	defer kill()
	commands, err := h.Prepare(ctx)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(r.Dir, h.Node.Name()+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	reports, stdout := io.Pipe()
	var programs, reading sync.WaitGroup
	reading.Go(func() { h.Read(ctx, reports); _ = reports.Close() })
	commands[len(commands)-1].Stdout = stdout
	for i, cmd := range commands {
		output := new(bytes.Buffer)
		if cmd.Stderr = io.MultiWriter(log, output); cmd.Stdout == nil {
			cmd.Stdout = cmd.Stderr
		}
		if err := cmd.Start(); err != nil {
			if ctx.Err() == nil && power.Err() == nil {
				r.Fail(err)
			}
			kill()
			break
		}
		s.member.CompareAndSwap(nil, cmd.Process)
		s.client.Store(cmd.Process)
		programs.Go(func() {
			_ = cmd.Wait()
			fmt.Fprintf(log, "%s process %d has ended: %v\n", time.Now().Format(clock), cmd.Process.Pid, cmd.ProcessState)
			off := h.Node.Context() != power || power.Err() != nil // The call waits for a power cut that is under way.
			status := cmd.ProcessState.Sys().(syscall.WaitStatus)
			killed := status.Signal() == syscall.SIGKILL
			if killed && !off && ctx.Err() == nil {
				r.Count("kills by a guard", 1)
			}
			expected := status == 0 || off && notEntered.Match(output.Bytes()) ||
				status.Signal() == syscall.SIGTERM || // It had no handler yet.
				killed && (off || h.Guarded || ctx.Err() != nil)
			if !expected || bytes.Contains(output.Bytes(), []byte("DATA RACE")) {
				r.Fail(fmt.Errorf("a program on node %d has ended with %v:\n%s", h.Node.ID(), cmd.ProcessState, output.Bytes()[max(0, output.Len()-4000):]))
			}
			if i == 0 {
				kill()
			}
		})
	}
	programs.Wait()
	_ = stdout.Close()
	reading.Wait()
	return nil
}

// Ended returns a channel that is closed when the present programs have ended, and all their output is read.
func (h *Host) Ended() <-chan struct{} { return h.latest.Load().ended }

// Member returns the present member, or nil while that is being started.
func (h *Host) Member() *os.Process { return h.latest.Load().member.Load() }

// Frozen returns when the present member was last frozen, by [Now], or 0.
func (h *Host) Frozen() int64 { return h.latest.Load().frozen.Load() }

// Do does to the programs what an action means for them.
func (h *Host) Do(a Action) {
	s := h.latest.Load()
	signal := func(p *os.Process, sig syscall.Signal) {
		if p != nil {
			_ = p.Signal(sig) // It may have just ended.
		}
	}
	switch a {
	case Crash:
		s.kill()
	case Leave:
		signal(s.member.Load(), syscall.SIGTERM)
	case ShortFreeze, LongFreeze, NodeFreeze:
		s.frozen.Store(Now())
		signal(s.member.Load(), syscall.SIGSTOP)
	case PowerOff: // It stops all processes before it kills any, which on a busy machine can outlast a lease.
		s.frozen.CompareAndSwap(0, Now())
	case ClientFreeze:
		signal(s.client.Load(), syscall.SIGSTOP)
	case Thaw, NodeThaw:
		signal(s.member.Load(), syscall.SIGCONT)
		signal(s.client.Load(), syscall.SIGCONT)
	}
}
