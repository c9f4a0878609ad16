// Package cpeer runs a group member that is written in C on libcpg, so that
// tests can hold this library against the reference client.
package cpeer

import (
	"bufio"
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"testing"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A Peer is a running C program that has joined a group. It never waits for the
// test to take its records. Its methods are safe for concurrent use.
type Peer struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stderr bytes.Buffer
	exited chan struct{}

	writeMu sync.Mutex
	issued  int // commands written

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change below
	self    Member
	records []Record
	done    int   // commands carried out
	err     error // why the peer ended; io.EOF if it was told to
}

// Start runs a peer on a node, and returns once its join was delivered back.
// That join is among its records. The name is taken byte for byte, so
// "name\x00" has a trailing NUL. The peer is killed when the test ends.
func Start(tb testing.TB, node *ipctest.Node, group string) *Peer {
	tb.Helper()
	p, err := start(node, tb.TempDir(), group)
	if err != nil {
		tb.Fatalf("cpeer: %v", err)
	}
	tb.Cleanup(func() { await.Return(tb, p.Kill) })

	if err := p.await(await.Context(tb), func() bool { return p.self != Member{} }); err != nil {
		tb.Fatalf("cpeer: join %q on node %d: %v", group, node.ID(), err)
	}
	return p
}

func start(node *ipctest.Node, dir, group string) (*Peer, error) {
	path, err := install(dir)
	if err != nil {
		return nil, err
	}
	p := &Peer{
		cmd:     node.Command(context.Background(), path, hex.EncodeToString([]byte(group))),
		exited:  make(chan struct{}),
		changed: make(chan struct{}),
	}
	p.cmd.Stderr = &p.stderr
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go p.run(stdout)
	return p, nil
}

// Self returns the peer as the group's members see it.
func (p *Peer) Self() Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.self
}

// Send multicasts Payload(size, seed), and returns once libcpg has accepted it.
// If ctx ends first, the peer still goes on trying.
func (p *Peer) Send(ctx context.Context, size int, seed uint32) error {
	return p.SendMany(ctx, size, seed, 1)
}

// SendMany is Send for count messages back to back, with the seeds seed,
// seed+1 and so on.
func (p *Peer) SendMany(ctx context.Context, size int, seed uint32, count int) error {
	if size < 0 || count < 0 {
		return fmt.Errorf("cpeer: cannot send %d messages of %d bytes", count, size)
	}
	return p.do(ctx, fmt.Sprintf("send %d %d %d", size, seed, count))
}

// Leave leaves the group, and returns once that was delivered back.
func (p *Peer) Leave(ctx context.Context) error { return p.do(ctx, "leave") }

// Exit has the peer finish its commands and exit without leaving, and waits for
// that. Like any libcpg program, it loses what the daemon has not yet handled.
func (p *Peer) Exit(ctx context.Context) error {
	_ = p.stdin.Close() // fails only if the peer has exited, which await reports
	if err := p.await(ctx, func() bool { return false }); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// Kill ends the peer at once, and waits until it is gone.
func (p *Peer) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
}

// Next returns the peer's next record. After the last one, the error is io.EOF
// if [Peer.Exit] ended the peer, and otherwise says what did.
func (p *Peer) Next(ctx context.Context) (Record, error) {
	var r Record
	err := p.await(ctx, func() bool {
		if len(p.records) == 0 {
			return false
		}
		r, p.records = p.records[0], p.records[1:]
		return true
	})
	return r, err
}

// NextMessage is Next that skips changes of membership.
func (p *Peer) NextMessage(ctx context.Context) (Record, error) {
	for {
		if r, err := p.Next(ctx); err != nil || r.Kind == Message {
			return r, err
		}
	}
}

// do has the peer carry out one command.
func (p *Peer) do(ctx context.Context, command string) error {
	p.writeMu.Lock()
	// This fails only if the peer has exited, and await says why it did.
	_, _ = fmt.Fprintln(p.stdin, command)
	p.issued++
	seq := p.issued
	p.writeMu.Unlock()

	if err := p.await(ctx, func() bool { return p.done >= seq }); err != nil {
		return fmt.Errorf("cpeer: %s: %w", command, err)
	}
	return nil
}

// await waits until ready, which is called under the lock, returns true.
func (p *Peer) await(ctx context.Context, ready func() bool) error {
	for {
		p.mu.Lock()
		ok, err, changed := ready(), p.err, p.changed
		p.mu.Unlock()
		if ok {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *Peer) update(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	close(p.changed)
	p.changed = make(chan struct{})
}

// run takes the peer's reports until it exits.
func (p *Peer) run(stdout io.Reader) {
	defer close(p.exited)
	var err error
	for lines := bufio.NewReader(stdout); err == nil; {
		var line string
		if line, err = lines.ReadString('\n'); err == nil {
			err = p.take(line[:len(line)-1])
		}
	}
	if !errors.Is(err, io.EOF) {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	} else if status := p.cmd.Wait(); status != nil {
		err = fmt.Errorf("the C peer ended: %w: %s", status, bytes.TrimSpace(p.stderr.Bytes()))
	}
	p.update(func() { p.err = err })
}

func (p *Peer) take(line string) error {
	word, v, err := parseLine(line)
	switch {
	case err != nil:
		return err
	case word == "done":
		p.update(func() { p.done++ })
	case word == "self" && len(v) == 2:
		p.update(func() { p.self = member(v) })
	default:
		r, err := parseRecord(word, v)
		if err != nil {
			return err
		}
		p.update(func() { p.records = append(p.records, r) })
	}
	return nil
}
