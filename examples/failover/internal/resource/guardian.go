package resource

import (
	"bytes"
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
)

// An order tells the guard how to stop a service. It replaces the last one of that name, and
// one without a Service takes that back. The empty order is a heartbeat.
type order struct {
	Name    string
	Service *config.Service
	States  []state
	Advice  []map[string]time.Duration // of each agent
	Token   uint64
	// Claimed says that the claim of the name comes with it.
	Claimed bool
	claim   *os.File
}

// A guardian starts the guard once it is needed, keeps it informed, and replaces it if it dies.
type guardian struct {
	host *Host // nil if the host has no guard
	// hold is a pipe that all supervisors keep open, and released is its other end.
	hold, released *os.File
	heartbeats     sync.Once

	mu      sync.Mutex
	orders  map[*Group]order
	conn    *net.UnixConn // nil while no guard runs
	process *os.Process
	exited  chan struct{}
	buffer  bytes.Buffer
	encoder *gob.Encoder
}

func (k *guardian) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, _ = k.hold.Close(), k.released.Close()
	switch {
	case k.conn == nil:
	case len(k.orders) == 0 || k.host.suspended(): // It has nothing to do, and the next process needs the names.
		k.dismiss()
		<-k.exited
	default:
		_ = k.conn.Close()
		k.conn = nil
	}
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
	if k.host == nil || !known && !g.active() {
		return nil
	}
	if delete(k.orders, g); g.active() {
		o.Service, o.States, o.Token, o.Claimed, o.claim = g.service, slices.Clone(g.states), g.token, g.claim != nil, g.claim
		for _, a := range only[*agent](g) {
			o.Advice = append(o.Advice, a.advice)
		}
		k.orders[g] = o
	}
	return k.tell(o)
}

func (g *Group) tellGuardOrWarn() {
	if err := g.tellGuard(); err != nil {
		g.log.Warn("nothing would stop the service if this process died", "cause", err)
	}
}

// beat shows the guard that this process runs, or finds that it has died and replaces it.
func (k *guardian) beat() {
	k.mu.Lock()
	err := k.tell(order{})
	k.mu.Unlock()
	if err != nil {
		k.host.log.Warn("nothing would stop the services if this process died", "cause", err)
	}
}

// tell sends an order. If no guard takes it and one is needed, it starts one, which gets all orders.
func (k *guardian) tell(o order) error {
	if k.host.life.Err() != nil || k.conn != nil && k.send(o) == nil {
		return nil
	}
	k.dismiss()
	for _, o := range k.orders {
		if o.Service.NeedsStop() {
			if err := k.start(); err != nil {
				k.dismiss()
				return fmt.Errorf("starting the guard: %w", err)
			}
			break
		}
	}
	return nil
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
	if k.conn != nil {
		_, _ = k.process.Kill(), k.conn.Close()
		k.conn = nil
	}
}

func (k *guardian) start() error {
	k.heartbeats.Do(func() {
		go func() {
			for sleep(k.host.life, heartbeatPeriod) {
				k.beat()
			}
		}()
	})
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
		ExtraFiles: []*os.File{k.released, k.host.lease.File},
	}
	if err := guard.Start(); err != nil {
		_ = conn.Close()
		return err
	}
	_ = theirs.Close()
	k.conn, k.process, k.exited, k.encoder = conn.(*net.UnixConn), guard.Process, make(chan struct{}), gob.NewEncoder(&k.buffer)
	_ = conn.SetDeadline(time.Now().Add(defaultLimit))
	_, err = conn.Read(make([]byte, 1)) // It is ready.
	for _, o := range k.orders {
		if err == nil {
			err = k.send(o)
		}
	}
	go k.awaitExit(guard, k.exited, err == nil)
	return err
}

// awaitExit has a guard that has worked replaced at once. Any other waits for the next heartbeat.
func (k *guardian) awaitExit(guard *exec.Cmd, exited chan struct{}, worked bool) {
	cause := guard.Wait()
	if close(exited); worked && sleep(k.host.life, 10*time.Millisecond) {
		k.beat()
		k.host.log.Warn("the guard has ended, and is replaced", "cause", cause)
	}
}
