package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// Maintenance leaves services without their locks, so only the settings keep them from being
// started again. A new node has none, and cannot tell a cluster whose daemons are all stopped
// from one that has never run. So each daemon leaves a copy of this program behind, the
// reminder, which tells the settings to all who join the group.
const reminderName = "(maintenance)"

// A reminder is what that process gets on its standard input. It begins when that ends.
type reminder struct {
	SocketDir string
	Settings  policy.Settings
	// Left names the services that may run on this node without their locks.
	Left []string
}

func (r *reminder) isNeeded() bool {
	return r.Settings[policy.Maintenance].On || slices.ContainsFunc(r.Left, func(name string) bool { return r.Settings[policy.Unguarded(name)].On })
}

// isReplacedBy reports whether a daemon on the same node has taken over all that the reminder knows.
func (r *reminder) isReplacedBy(daemon *policy.Report) bool {
	return daemon.Stored && daemon.Settings.Covers(r.Settings) && !slices.ContainsFunc(r.Left, func(name string) bool { return daemon.Services[name].State == "" })
}

// A Reminder is a daemon's hold on its reminder.
type Reminder struct {
	SocketDir string
	process   *exec.Cmd // It is nil while none is needed.
}

// Set makes sure that settings outlast the daemon, if maintenance depends on them. Calls must not overlap.
func (r *Reminder) Set(settings policy.Settings, left []string) error {
	var next *exec.Cmd
	if content := (reminder{r.SocketDir, settings, left}); content.isNeeded() {
		next = &exec.Cmd{Path: "/proc/self/exe", Args: []string{reminderName}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
		input, err := next.StdinPipe()
		if err == nil {
			err = next.Start()
		}
		if err != nil {
			return fmt.Errorf("starting the process %s: %w", reminderName, err)
		}
		if err := json.NewEncoder(input).Encode(content); err != nil {
			return errors.Join(err, next.Wait()) // It has died.
		}
	}
	if r.process != nil {
		_, _ = r.process.Process.Kill(), r.process.Wait()
	}
	r.process = next
	return nil
}

// RunReminder turns this process into a reminder if it was started as one, and then does not return.
func RunReminder() {
	if os.Args[0] != reminderName {
		return
	}
	var r reminder
	if input, err := io.ReadAll(os.Stdin); err != nil || json.Unmarshal(input, &r) != nil || r.run(context.Background()) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func (r *reminder) run(ctx context.Context) error {
	group, err := cpg.Join(ctx, Group, &cpg.Config{IPC: cli.QuietIPC(ipc.Config{SocketDir: r.SocketDir})})
	if err != nil {
		return err
	}
	defer group.Close()
	for e, err := range group.Events(ctx) {
		if err != nil {
			return err
		}
		if m, ok := Decode(e); ok && m.Op == OpReport {
			if r.Settings = r.Settings.Merge(m.Reports[0].Settings); !r.isNeeded() || e.From.Node == group.Self().Node && r.isReplacedBy(m.Reports[0]) {
				break
			}
		}
		if IsTimeToRepeat(e) {
			_ = group.Send(ctx, Message{Op: OpRemind, Settings: r.Settings}.Encode()) // After a failure it joins again.
		}
	}
	return nil
}
