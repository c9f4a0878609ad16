package resource

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// The guard is a copy of this program that runs the stops if this one, the daemon, dies. It
// reads orders from a socket until that ends.
//
// A signal for the daemon, sent by name or to its process group, must not end the guard. So
// it has another name and its own session, and catches all signals. An alarm undoes SIGSTOP.
const (
	self      = "/proc/self/exe"
	guardName = "(stop guard)"

	heartbeatPeriod = 500 * time.Millisecond
	// The daemon is frozen if the guard gets no order, not even a heartbeat, in frozenLooks looks in a row.
	// It counts looks and not time, since a pause of the whole machine is not the daemon's fault.
	lookPeriod, frozenLooks = 250 * time.Millisecond, 8
)

// The guard's descriptors, besides the socket that is its standard input.
const releasedFD, leaseFD = 3, 4

// RunGuard turns this process into a guard if it was started as one, or into an init if it has
// pid 1, and then does not return. A program that uses groups calls it first. The name begins its messages.
func RunGuard(name string) {
	if os.Getpid() == 1 {
		runInit(name)
	}
	if os.Args[0] != guardName {
		return
	}
	signal.Notify(make(chan os.Signal, 1))
	syscall.CloseOnExec(releasedFD)
	syscall.CloseOnExec(leaseFD)
	var orders map[string]order
	lease, err := child.OpenSharedTime(os.NewFile(leaseFD, "lease"))
	if err == nil {
		orders, err = awaitDeath(lease)
	}
	if err == nil && len(orders) == 0 {
		os.Exit(0)
	}
	cli.Command{Name: name, LongRunning: true, Run: func(_ context.Context, env *cli.Env, _ []string) error {
		env.ExtendExit(math.MaxInt64)
		return cmp.Or(err, stopAll(newHost(env.Log, lease), orders))
	}}.Main(nil)
}

// A rightsReader reads a socket, and keeps the descriptors that come with the bytes.
type rightsReader struct {
	conn  *net.UnixConn
	files []*os.File
}

func (r *rightsReader) Read(p []byte) (int, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	n, controlLen, _, _, err := r.conn.ReadMsgUnix(p, control)
	messages, _ := syscall.ParseSocketControlMessage(control[:controlLen])
	for _, m := range messages {
		fds, _ := syscall.ParseUnixRights(&m)
		for _, fd := range fds {
			r.files = append(r.files, os.NewFile(uintptr(fd), "claim"))
		}
	}
	return max(n, 0), err
}

// readOrders passes the orders on, each with its claim, until the daemon has ended.
func readOrders(conn *net.UnixConn, incoming chan<- order) {
	defer close(incoming)
	r := &rightsReader{conn: conn}
	for decoder := gob.NewDecoder(r); ; {
		var o order
		if decoder.Decode(&o) != nil {
			return
		}
		if o.Claimed && len(r.files) > 0 {
			o.claim, r.files = r.files[0], r.files[1:]
		}
		incoming <- o
	}
}

// awaitDeath returns what there is to stop when the daemon has ended. It kills a daemon that
// is frozen past its lease.
func awaitDeath(lease *child.SharedTime) (map[string]order, error) {
	daemon := os.Getppid()
	conn, err1 := net.FileConn(os.Stdin)
	alarm, err2 := child.NewAlarm(lookPeriod)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	_, _ = conn.Write([]byte{0}) // If the daemon is dead, the orders end.
	incoming := make(chan order)
	go readOrders(conn.(*net.UnixConn), incoming)
	orders, looks := map[string]order{}, time.NewTicker(lookPeriod)
	for missed := 0; ; {
		select {
		case o, ok := <-incoming:
			if !ok && lease.Load() == child.Never {
				return nil, nil
			} else if !ok {
				return orders, nil
			}
			missed = 0
			_ = orders[o.Name].claim.Close() // It may be nil.
			if orders[o.Name] = o; o.Service == nil {
				delete(orders, o.Name)
			}
		case <-looks.C:
			if missed++; missed <= frozenLooks || lease.Load() > child.BootTime() || runnable(daemon) {
				continue
			}
			for _, o := range orders {
				if o.Service.NeedsStop() && os.Getppid() == daemon {
					_ = syscall.Kill(daemon, syscall.SIGKILL)
				}
			}
		case <-alarm.C:
		}
	}
}

// runnable reports whether a process only lacks a processor.
func runnable(pid int) bool {
	return anyFileHas(fmt.Sprintf("/proc/%d/task/*/status", pid), "\nState:\tR")
}

func anyFileHas(pattern, text string) bool {
	files, _ := filepath.Glob(pattern)
	return slices.ContainsFunc(files, func(file string) bool {
		content, _ := os.ReadFile(file)
		return bytes.Contains(content, []byte(text))
	})
}

// stopAll removes all addresses, and then stops each service after those that are with it.
func stopAll(h *Host, orders map[string]order) error {
	stops := map[string]func() bool{}
	// The supervisors are killing the commands and actions. One that cannot must not hold up all stops.
	released := make(chan struct{})
	go func() {
		_, _ = os.NewFile(releasedFD, "released").Read(make([]byte, 1))
		close(released)
	}()
	var messages sync.WaitGroup // Stderr may be blocked.
	for name, o := range orders {
		g := h.NewGroup(o.Service)
		g.states, g.token, g.probed = o.States, o.Token, true
		for i, a := range only[*agent](g) {
			a.advice = o.Advice[i]
		}
		for _, a := range only[*address](g) {
			_ = a.stop(context.Background()) // It is tried again in its turn.
		}
		stops[name] = sync.OnceValue(func() bool {
			var err error
			for other, dependent := range orders {
				if dependent.Service.With == name && !inCycle(orders, name) && !stops[other]() {
					err = fmt.Errorf("%s, which is with it, has not stopped", other)
				}
			}
			if err == nil {
				err = g.Stop(context.Background())
			}
			_ = o.claim.Close()
			if err != nil {
				messages.Go(func() { g.log.Error("the service may still be running on this node", "cause", err) })
			} else {
				messages.Go(func() { g.log.Warn("the service is stopped, since the process that ran it has ended") })
			}
			return err == nil
		})
	}
	select {
	case <-released:
	case <-time.After(minKillLimit):
	}
	for _, stop := range stops {
		go stop()
	}
	var err error
	for _, stop := range stops {
		if !stop() {
			err = errors.New("not all services could be stopped")
		}
	}
	messages.Wait()
	return err
}

// inCycle reports whether a service is with itself, as it can seem to be in the middle of a reload.
func inCycle(orders map[string]order, name string) bool {
	for next, steps := orders[name], 0; next.Service != nil && steps < len(orders); steps++ {
		if next = orders[next.Service.With]; next.Name == name {
			return true
		}
	}
	return false
}
