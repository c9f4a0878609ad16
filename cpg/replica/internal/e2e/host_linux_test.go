package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A host keeps a member running on a node.
type host struct {
	*soak
	node         *ipctest.Node
	program, dir string
	// output is what the members have logged. It may be read after run.
	output bytes.Buffer

	mu sync.Mutex
	// member is nil from a kill until the next start.
	member *os.Process
	input  io.Closer
	// voter is true if the present member has its vote, and wipe if the next gets a new directory.
	voter, wipe bool
}

func (h *host) run() {
	for pause(h.ctx, 20*time.Millisecond) {
		if powered := h.node.Context(); powered.Err() == nil {
			h.check(h.runMember(powered))
		}
	}
}

func (h *host) runMember(powered context.Context) error {
	logged := h.output.Len()
	cmd := testenv.Isolate(h.node.Command(h.ctx, h.program, h.dir), asMember+"=1", "GORACE=halt_on_error=1")
	cmd.Stderr = &h.output
	stdout, err := h.start(cmd)
	if err != nil && powered.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	for lines := json.NewDecoder(bufio.NewReader(stdout)); ; {
		var r report
		if lines.Decode(&r) != nil {
			break
		}
		h.record(r)
	}
	err = cmd.Wait()
	h.kill(false)
	// A member that starts while the power goes off fails to enter its node.
	if cmd.ProcessState.Exited() && (powered.Err() == nil || bytes.Contains(h.output.Bytes()[logged:], []byte("replica"))) {
		lines := bytes.Split(bytes.TrimSpace(h.output.Bytes()), []byte("\n"))
		return fmt.Errorf("the member on node %d has ended: %w: %s", h.node.ID(), err, lines[len(lines)-1])
	}
	return nil
}

func (h *host) start(cmd *exec.Cmd) (stdout io.Reader, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.wipe {
		if err := os.RemoveAll(h.dir); err != nil {
			return nil, err
		}
	}
	if h.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if stdout, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	err = cmd.Start()
	h.member, h.wipe = cmd.Process, false
	return stdout, err
}

func (h *host) record(r report) {
	h.soak.mu.Lock()
	h.reports = append(h.reports, r)
	h.counts[r.Kind]++
	h.soak.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.voter = h.voter || r.Kind == isVoter && h.member != nil
}

func (h *host) votes() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.voter
}

func (h *host) kill(wipe bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.member != nil {
		_ = h.member.Kill() // It may be dead already.
	}
	h.member, h.voter, h.wipe = nil, false, h.wipe || wipe
}

func (h *host) freeze(frozen bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.member != nil {
		_ = h.member.Signal(map[bool]syscall.Signal{true: syscall.SIGSTOP, false: syscall.SIGCONT}[frozen]) // It may be dead.
	}
}

// finish has the member report its list.
func (h *host) finish() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.member != nil {
		_ = h.input.Close()
	}
}
