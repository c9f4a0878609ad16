package resource

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/child"
)

// An order tells the guard how to stop a service. It replaces the last one of that name, and
// one without a Service takes that back.
type order struct {
	Name    string
	Service *config.Service
	States  []state
	Advice  map[int]map[string]time.Duration // by resource
	Token   uint64
	// Claimed says that the claim of the name comes with it.
	Claimed bool
	claim   *os.File
}

// A guardian starts the guard once it is needed, keeps it informed, and replaces it if it dies.
type guardian struct {
	host *Host
	// hold is a pipe that all supervisors keep open, and released is its other end.
	hold, released *os.File
	heartbeat      *child.SharedTime
	life           context.Context
	end            context.CancelFunc

	mu      sync.Mutex
	orders  map[*Group]order
	conn    *net.UnixConn // nil while no guard runs
	process *os.Process
	exited  chan struct{}
	buffer  bytes.Buffer
	encoder *gob.Encoder
}

func (k *guardian) init(h *Host) (err error) {
	k.host, k.orders = h, map[*Group]order{}
	if k.heartbeat, err = child.NewSharedTime(); err == nil {
		k.released, k.hold, err = os.Pipe()
	}
	k.life, k.end = context.WithCancel(context.Background())
	return err
}

func (k *guardian) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.end()
	_, _, _ = k.hold.Close(), k.released.Close(), k.heartbeat.File.Close()
	if k.conn == nil {
		return
	}
	if len(k.orders) == 0 || k.host.suspended() { // It has nothing to do, and the next process needs the names.
		_ = k.process.Kill()
		<-k.exited
	}
	_ = k.conn.Close()
	k.conn = nil
}

func (k *guardian) knows(g *Group) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, found := k.orders[g]
	return found
}

// tellGuard returns when the guard is sure to learn of the group's state, even if this process dies.
func (g *Group) tellGuard() error {
	k, o := &g.host.guard, order{Name: g.service.Name}
	k.mu.Lock()
	defer k.mu.Unlock()
	_, known := k.orders[g]
	if k.life == nil || k.life.Err() != nil || !known && !g.active() { // The guard has no guard of its own.
		return nil
	}
	if delete(k.orders, g); g.active() {
		o = order{o.Name, g.service, slices.Clone(g.states), map[int]map[string]time.Duration{}, g.token, g.claim != nil, g.claim}
		for i, r := range g.resources {
			if a, ok := r.(*agent); ok {
				o.Advice[i] = a.advice
			}
		}
		k.orders[g] = o
	}
	if k.conn != nil && k.send(o) != nil {
		k.dismiss()
	}
	return k.ensure()
}

func (g *Group) tellGuardOrWarn() {
	if err := g.tellGuard(); err != nil {
		g.log.Warn("nothing would stop the service if this process died", "cause", err)
	}
}

func (k *guardian) send(o order) error {
	k.buffer.Reset()
	if err := k.encoder.Encode(o); err != nil {
		return err
	}
	var rights []byte
	if o.Claimed {
		rights = syscall.UnixRights(int(o.claim.Fd()))
	}
	_ = k.conn.SetDeadline(time.Now().Add(defaultLimit))
	n, _, err := k.conn.WriteMsgUnix(k.buffer.Bytes(), rights, nil)
	if err == nil && n < k.buffer.Len() {
		_, err = k.conn.Write(k.buffer.Bytes()[n:])
	}
	return err
}

// dismiss kills the guard before it closes the connection, whose end would make it stop the services.
func (k *guardian) dismiss() {
	_ = k.process.Kill()
	_ = k.conn.Close()
	k.conn = nil
}

// ensure starts a guard if one is needed and none runs.
func (k *guardian) ensure() error {
	if k.conn != nil || k.life.Err() != nil {
		return nil
	}
	for _, o := range k.orders {
		if o.Service.NeedsStop() {
			if err := k.start(); err != nil {
				return fmt.Errorf("starting the guard: %w", err)
			}
			break
		}
	}
	return nil
}

func (k *guardian) start() error {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|sockCloexec, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "guard"), os.NewFile(uintptr(pair[1]), "guard")
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	guard := &exec.Cmd{
		Path: self, Args: []string{guardName}, Stdin: theirs, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		ExtraFiles: []*os.File{k.released, k.host.lease.File, k.heartbeat.File},
	}
	if err := guard.Start(); err != nil {
		_ = conn.Close()
		return err
	}
	_ = theirs.Close()
	k.conn, k.process, k.exited, k.encoder = conn.(*net.UnixConn), guard.Process, make(chan struct{}), gob.NewEncoder(&k.buffer)
	go k.attend(guard, k.exited)
	_ = conn.SetDeadline(time.Now().Add(defaultLimit))
	_, err = conn.Read(make([]byte, 1)) // It is ready.
	for _, o := range k.orders {
		if err == nil {
			err = k.send(o)
		}
	}
	if err != nil {
		k.dismiss()
	}
	return err
}

// attend shows a guard that this process runs, and has it replaced when it has died.
func (k *guardian) attend(guard *exec.Cmd, exited chan struct{}) {
	alive, cancel := context.WithCancel(k.life)
	go func() {
		for sleep(alive, heartbeatPeriod) {
			k.heartbeat.Store(child.BootTime())
		}
	}()
	cause := guard.Wait()
	cancel()
	close(exited)
	for pause := 10 * time.Millisecond; sleep(k.life, pause); pause = time.Second {
		k.mu.Lock()
		if k.process != guard.Process { // A later one is attended to.
			k.mu.Unlock()
			return
		}
		if k.conn != nil {
			k.dismiss()
		}
		err := k.ensure()
		k.mu.Unlock()
		if k.host.log.Warn("the guard has ended, and is replaced", "cause", cmp.Or(err, cause)); err == nil {
			return
		}
	}
}
