package sim

import (
	"errors"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/sim/model"
)

// acceptPause is how long a listener rests when it is out of descriptors.
const acceptPause = 10 * time.Millisecond

// A process holds the sockets of one run of a daemon. The cluster's mutex guards
// all but its first three fields. Callers must hold it for every method except
// accept.
type process struct {
	cluster *Cluster
	node    *model.Node
	exited  chan struct{}

	listeners   []*net.UnixListener
	connections []*connection // oldest first
	timer       *time.Timer
}

func (p *process) ended() bool { return p.cluster.processes[p.node] != p }

// scheduled reports whether the daemon may do anything.
func (p *process) scheduled() bool { return !p.ended() && p.node.Scheduled() }

func (p *process) listen(dir string) error {
	for _, service := range p.node.Services() {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, string(service))})
		if err != nil {
			return err
		}
		p.listeners = append(p.listeners, l)
		p.cluster.running.Go(func() { p.accept(l, service) })
	}
	return nil
}

// accept goes on while the daemon is stopped, as the kernel does for a real one.
func (p *process) accept(l *net.UnixListener, service model.Service) {
	for {
		socket, err := l.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		c := newConnection(p, service, socket)
		p.cluster.mu.Lock()
		if p.ended() {
			c.hangUp()
		} else {
			p.connections = append(p.connections, c)
			p.cluster.running.Go(c.read)
		}
		p.cluster.mu.Unlock()
	}
}

// catchUp serves every request that has been sent. A client whose socket is full leaves
// its requests in the ring, and posts them later.
func (p *process) catchUp() {
	const wholeRing = 32 << 10 // A ring holds fewer requests than this.
	for _, c := range slices.Clone(p.connections) {
		c.checkHangUp()
		c.serve(wholeRing)
	}
}

func (p *process) setTimer(after time.Duration) {
	p.cluster.stopTimer(&p.timer)
	p.cluster.startTimer(&p.timer, after, func() {
		p.node.TimerExpired()
		p.cluster.apply()
		p.cluster.catchUp() // a daemon that exits can end the others' wait for a verdict
	})
}

// end closes everything. Clients tell an exit from a crash by whether their files
// are gone. An exit removes them after it has hung up and before it stops
// listening.
func (p *process) end(how model.EffectKind) {
	delete(p.cluster.processes, p.node)
	p.cluster.stopTimer(&p.timer)
	if how == model.Crash {
		p.stopListening()
	}
	for _, c := range p.connections {
		c.hangUp()
		if how == model.Exit {
			c.removeFiles()
		}
	}
	p.stopListening()
	p.connections = nil
	close(p.exited)
}

func (p *process) stopListening() {
	for _, l := range p.listeners {
		_ = l.Close() // fails only if it is closed already
	}
	p.listeners = nil
}
