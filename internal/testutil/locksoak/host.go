package locksoak

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// FenceCommand returns a shell command that fences a node, whose id the shell word
// gives. It leaves a file named for the node, and waits for its host to remove it.
func FenceCommand(dir, node string) string {
	return fmt.Sprintf(`f=$(mktemp %s/fence.%s.XXXXXX) && while [ -e $f ]; do sleep 0.05; done`, dir, node)
}

// StateDir returns the directory for the member on the node of that name.
func StateDir(dir, node string) string { return filepath.Join(dir, node+".state") }

const (
	pollEvery = 20 * time.Millisecond
	// longestOff is how long a fenced node stays off if nothing is granted without it.
	longestOff = 6 * time.Second
)

// A host is a node's service manager and power switch.
type host struct {
	*soak
	node    *ipctest.Node
	running atomic.Pointer[programs] // the latest
}

// programs are the processes of one start. The client is the member if there is no other.
type programs struct {
	member, client *os.Process
	recorder       *recorder
}

func (h *host) run(ctx context.Context) {
	for ctx.Err() == nil && !h.t.Failed() {
		h.runPrograms(ctx)
		if len(h.fenceRequests()) > 0 {
			h.stayOff(ctx)
		}
	}
}

func (h *host) fenceRequests() []string {
	files, _ := filepath.Glob(fmt.Sprintf("%s/fence.%d.*", h.dir, h.node.ID()))
	return files
}

func (h *host) do(ctx context.Context, a faults.Action) {
	assert.NoError(h.t, h.driver.Do(ctx, faults.Step{Action: a, Node: h.node.ID()}))
}

// stayOff answers fences until the others grant without this node. A node that came
// back sooner would be fenced for its last death, and so on without end.
func (h *host) stayOff(ctx context.Context) {
	for since := Now(); ; {
		if files := h.fenceRequests(); len(files) > 0 {
			h.do(ctx, faults.PowerOff)
			since = Now()
			for _, file := range files {
				assert.NoError(h.t, os.Remove(file))
			}
		}
		if !pause(ctx, pollEvery) {
			return
		}
		if h.history.grantsSince(since, anyOp) > 0 || Now()-since > int64(longestOff) {
			h.forgetBoot()
			h.do(ctx, faults.PowerOn)
			return
		}
	}
}

// forgetBoot removes the member's record of holders. That counts for one boot, but a
// test node keeps the machine's boot id.
func (h *host) forgetBoot() {
	records, _ := filepath.Glob(filepath.Join(StateDir(h.dir, h.node.Name()), "*", "holders.*"))
	for _, file := range records {
		assert.NoError(h.t, os.Remove(file))
	}
}

// runPrograms returns when all of them are dead, because the node is fenced or its
// member has ended. Now and then it ends the member itself.
func (h *host) runPrograms(ctx context.Context) {
	alive, kill := context.WithCancel(ctx)
	p := &programs{recorder: h.history.record(h.node.ID())}
	var waiting sync.WaitGroup
	defer func() {
		kill()
		waiting.Wait()
		p.recorder.died(Now())
	}()

	power, commands := h.node.Context(), h.cfg.Programs(alive, h.node, h.dir)
	commands[len(commands)-1].Stdout = p.recorder
	for i, cmd := range commands {
		output := new(bytes.Buffer)
		if cmd.Stderr = output; cmd.Stdout == nil {
			cmd.Stdout = output
		}
		if err := cmd.Start(); err != nil {
			assert.Error(h.t, alive.Err(), "starting %q: %v", cmd.Args, err)
			return
		}
		waiting.Go(func() {
			err := cmd.Wait()
			expected := alive.Err() != nil || endedBy(cmd, syscall.SIGTERM) || // It had no handler yet.
				endedBy(cmd, syscall.SIGKILL) && len(h.fenceRequests()) > 0
			assert.True(h.t, err == nil || expected, "%q on node %d: %v\n%s", cmd.Args, h.node.ID(), err, output)
			assert.NotContains(h.t, output.String(), "DATA RACE")
			h.t.Cleanup(func() {
				if h.t.Failed() && output.Len() > 0 {
					h.t.Logf("process %d on node %d wrote:\n%s", cmd.Process.Pid, h.node.ID(), output)
				}
			})
			if i == 0 {
				kill()
			}
		})
	}
	p.member, p.client = commands[0].Process, commands[len(commands)-1].Process
	h.running.Store(p)

	for pause(alive, pollEvery) && power.Err() == nil {
		switch dice := rand.IntN(4000); {
		case len(h.fenceRequests()) > 0:
			h.do(ctx, faults.PowerOff)
		case !h.faulting.Load():
		case dice == 0:
			kill()
		case dice == 1:
			_ = p.member.Signal(syscall.SIGTERM)
		}
	}
}

func endedBy(cmd *exec.Cmd, sig syscall.Signal) bool {
	status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && status.Signal() == sig
}
