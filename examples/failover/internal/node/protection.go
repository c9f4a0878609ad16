package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/lock/fence"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// This file sets up the watchdog and the fence.

type fenceFunc = func(context.Context, ipc.NodeID) error

// A protection is what stops this node's services if the daemon cannot.
type protection struct {
	guard lock.Guard
	claim io.Closer // of the watchdog, or nil
	// fence follows a reload, also while a fence is due. It is nil if there is none.
	fence atomic.Pointer[fenceFunc]
}

// A leaseGuard tells the other nodes that a frozen daemon's services end with its lease. It
// has nothing to arm, since the supervisors, the addresses and the stop guard all follow that.
type leaseGuard struct{}

func (leaseGuard) Arm(time.Time) error  { return nil }
func (leaseGuard) Disarm() error        { return nil }
func (leaseGuard) Delay() time.Duration { return 0 }

// protect sets up what a configuration asks for. After an error nothing has changed.
func (p *process) protect(c *config.Config) error {
	s := &p.space
	if s.guard == nil || c.Watchdog != p.Config.Watchdog {
		if err := p.openWatchdog(c.Watchdog); err != nil {
			return err
		}
	}
	var f fenceFunc
	switch {
	case c.Fence.Command != "":
		f = fence.Command(c.Fence.Command)
	case c.Fence.Agent != "":
		f = fence.Agent(c.Fence.Program(), c.Fence.Settings(p.nodes))
	default:
		s.fence.Store(nil)
		return nil
	}
	s.fence.Store(&f)
	return nil
}

func (p *process) openWatchdog(device string) (err error) {
	s := &p.space
	guard, claim := lock.Guard(leaseGuard{}), s.claim
	if device != "" && claim == nil {
		// The device is open only while it is armed, so it would refuse a second process too late.
		claim, err = net.ListenPacket("unixgram", "@go-corosync/failover/watchdog")
		if errors.Is(err, syscall.EADDRINUSE) {
			err = errors.New("another failover on this node has the watchdog, perhaps under systemd; only one can, so stop that one, or add the services to its file")
		}
	}
	if device != "" && err == nil {
		if guard, err = p.Watchdog(device); err != nil && s.claim == nil {
			_ = claim.Close()
		}
	}
	if err != nil {
		return err
	}
	if s.guard, s.claim = guard, claim; device == "" && claim != nil {
		s.claim = nil
		return claim.Close()
	}
	return nil
}

func (p *process) lockConfig(events chan<- lock.Event) lock.Config {
	s := &p.space
	c := lock.Config{IPC: p.ipc, Dir: p.state.path, Events: events, StopTime: p.Config.StopTime, SharesLease: true, Guard: s.guard}
	if s.fence.Load() != nil {
		f := lockhost.Fence{Timeout: p.Config.Fence.Timeout, Delay: p.Config.Fence.Delay, StartupGrace: p.Config.StartupGrace}
		f.Configure(&c, func(ctx context.Context, node ipc.NodeID) error {
			if current := s.fence.Load(); current != nil {
				return (*current)(ctx, node)
			}
			return errors.New("the file no longer has a fence")
		})
	}
	return c
}

// sameTerms reports whether two configurations make the same member of the lock space.
func sameTerms(a, b *config.Config) bool {
	return a.Protection() == b.Protection() && a.Watchdog == b.Watchdog && a.StopTime == b.StopTime &&
		a.StartupGrace == b.StartupGrace && a.Fence.Timeout == b.Fence.Timeout && a.Fence.Delay == b.Fence.Delay
}

// testFence asks a node's device for its power.
func testFence(ctx context.Context, f config.Fence, nodes cmap.NodeList, node ipc.NodeID) (string, error) {
	switch {
	case f.Command != "":
		return "", errors.New("a fence command cannot be asked without switching; only an agent in the file can")
	case f.Agent == "":
		return "", errors.New("it has no fence")
	}
	settings := f.Settings(nodes)[nodes.Label(node)]
	var input strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if key != "action" && key != "option" {
			fmt.Fprintf(&input, "%s=%s\n", key, settings[key])
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, f.Program())
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input.String()+"action=status\n"), os.Stderr, time.Second
	const off = 2
	switch err := cmd.Run(); {
	case err == nil:
		return nodes.Label(node) + " is on", nil
	case cmd.ProcessState.ExitCode() == off:
		return nodes.Label(node) + " is off", nil
	default: // What the agent says may have a password, and so does not travel over corosync.
		return "", fmt.Errorf("%s cannot tell the power of %s, and this node's log says why: %w", f.Agent, nodes.Label(node), err)
	}
}
