package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

// Command returns a Fence that runs a command through sh -c, and succeeds if that exits
// with 0. LOCKD_NODE has the node's id, and LOCKD_NODE_NAME its [lock.NodeName]. The
// command's output goes to stderr.
//
// A call has until its context's deadline. Without one it has a minute, which doubles for a
// node each time that it runs out. The command's process group is killed when the call ends,
// or this program does.
func Command(command string) func(ctx context.Context, node ipc.NodeID) error {
	r := &runner{firstLimit: time.Minute}
	return func(ctx context.Context, node ipc.NodeID) error {
		if strings.TrimSpace(command) == "" { // The shell would report success.
			return errs.Invalid("the fence command is empty")
		}
		cmd := exec.Command("/bin/sh", "-c", command)
		cmd.Env = append(os.Environ(), fmt.Sprintf("LOCKD_NODE=%d", node), "LOCKD_NODE_NAME="+lock.NodeName(ctx))
		return r.run(ctx, node, cmd)
	}
}

// Agent returns a Fence that runs a stock fence agent, such as fence_ipmilan. The settings
// are those of its manual page under "STDIN PARAMETERS", for each node by its [lock.NodeName].
// The agent gets them on its standard input, always with action=off: a setting for the action
// is ignored. Output and time limits are as for [Command].
func Agent(program string, settings map[string]map[string]string) func(ctx context.Context, node ipc.NodeID) error {
	r, own := &runner{firstLimit: time.Minute}, map[string]map[string]string{}
	for name, ofNode := range settings {
		own[name] = maps.Clone(ofNode)
	}
	return func(ctx context.Context, node ipc.NodeID) error {
		ofNode, ok := own[lock.NodeName(ctx)]
		if !ok {
			return errs.Invalid("there are no settings for node %d, whose name is %q", node, lock.NodeName(ctx))
		}
		input, err := agentInput(ofNode)
		if err != nil {
			return err
		}
		cmd := exec.Command(program)
		cmd.Stdin = strings.NewReader(input)
		return r.run(ctx, node, cmd)
	}
}

func agentInput(settings map[string]string) (string, error) {
	var input strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		switch {
		case key == "" || strings.ContainsAny(key, "=# \t\r\n") || strings.ContainsAny(settings[key], "\r\n"):
			return "", errs.Invalid("the setting %q cannot be written as one line of key=value", key)
		case key == "help", key == "version": // The agent would print something, and exit with 0.
			return "", errs.Invalid("with the setting %q the agent would not fence", key)
		case key != "action" && key != "option": // The second is an old name of the first.
			fmt.Fprintf(&input, "%s=%s\n", key, settings[key])
		}
	}
	return input.String() + "action=off\n", nil
}

// A runner runs the programs of one Fence.
type runner struct {
	firstLimit time.Duration
	limits     sync.Map // for each node whose last call has run out of time, the next limit
}

func (r *runner) run(ctx context.Context, node ipc.NodeID, cmd *exec.Cmd) error {
	stored, _ := r.limits.Load(node)
	limit, _ := stored.(time.Duration)
	limit = cmp.Or(limit, r.firstLimit)
	tooSlow := fmt.Errorf("the command did not finish within %v", limit)
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, tooSlow)
		defer cancel()
	}
	err := runInGroup(ctx, cmd)
	switch {
	case err == nil:
		r.limits.Delete(node)
	case errors.Is(err, tooSlow):
		r.limits.Store(node, 2*limit)
	}
	return err
}

// runInGroup runs cmd in a process group whose leader kills the group when its input ends.
// So no fence is left to switch a node off after it has come back.
func runInGroup(ctx context.Context, cmd *exec.Cmd) error {
	leader := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -KILL 0")
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := leader.StdinPipe()
	if err != nil {
		return err
	}
	if err := leader.Start(); err != nil {
		return err
	}
	kill := func() { _ = syscall.Kill(-leader.Process.Pid, syscall.SIGKILL) } // Its pid is ours until the Wait.
	defer func() {
		kill()
		_, _ = input.Close(), leader.Wait()
	}()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stderr, os.Stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: leader.Process.Pid}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err = <-ended:
	case <-ctx.Done():
		kill()
		_ = cmd.Process.Kill() // It may have left the group.
		<-ended
		return context.Cause(ctx)
	}
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.Exited() {
		return fmt.Errorf("the command exited with %d", exit.ExitCode())
	}
	return err
}
