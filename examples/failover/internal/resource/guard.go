package resource

import (
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
)

// The guard is a copy of this program that runs the stops if this one dies. It reads the
// group from a pipe, and waits for the pipe's end. The supervisors of the command and of
// all actions hold the pipe too, so that end comes only when those have been killed.
//
// A signal for this program, sent by name or to its process group, must not end the guard.
// So it has another name and its own session, and catches all signals.
const guardName = "(stop guard)"

// RunGuard turns this process into a guard if it was started as one, and then does not
// return. A program that uses groups calls it first. The name begins the guard's messages.
func RunGuard(name string) {
	if os.Args[0] != guardName {
		return
	}
	signal.Notify(make(chan os.Signal, 1))
	const claim = 3
	syscall.CloseOnExec(claim)
	var g Group
	orders := gob.NewDecoder(os.Stdin)
	if orders.Decode(&g) != nil || orders.Decode(new(bool)) == nil {
		os.Exit(0)
	}
	cli.Command{Name: name, LongRunning: true, Run: func(_ context.Context, env *cli.Env, _ []string) error {
		env.ExtendExit(math.MaxInt64)
		g.log, g.stops = env.Log, g.allStops()
		err := g.Stop(context.Background())
		_ = syscall.Close(claim) // Stderr may be blocked.
		if err != nil {
			return fmt.Errorf("the service may still be running on this node: %w", err)
		}
		env.Log.Warn("the service is stopped, since the process that ran it has ended")
		return nil
	}}.Main(nil)
}

func (g *Group) startGuard() error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	guard := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{guardName}, Stdin: theirs, Stderr: os.Stderr,
		ExtraFiles: []*os.File{g.claim}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err = guard.Start(); err == nil {
		go func() { _ = guard.Wait() }()
		g.orders = gob.NewEncoder(ours)
		err = g.orders.Encode(g)
	}
	if err != nil {
		_ = ours.Close()
		return fmt.Errorf("starting the guard: %w", err)
	}
	g.guard = ours
	return nil
}

func (g *Group) dismissGuard() {
	if g.guard != nil {
		_, _ = g.orders.Encode(true), g.guard.Close() // It may have been killed.
		g.guard = nil
	}
}

// claimNode waits until no other process or guard on this node has the key, so that
// none stops what another has started. The claim is an abstract socket name, which the
// kernel frees with its last holder.
func claimNode(ctx context.Context, key string, log *slog.Logger) (*os.File, error) {
	addr := &net.UnixAddr{Name: fmt.Sprintf("@go-corosync/resource/%x", sha256.Sum256([]byte(key)))}
	for first := true; ; first = false {
		socket, err := net.ListenUnixgram("unixgram", addr)
		if err == nil {
			defer socket.Close()
			return socket.File()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return nil, err
		}
		if first {
			log.Warn("waiting for another process on this node, which runs or stops a service of this name")
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}
