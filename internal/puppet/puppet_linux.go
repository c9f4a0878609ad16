package puppet

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/ring"
	"github.com/go-corosync/corosync/internal/wire"
)

// Patience bounds each wait for the client.
const Patience = time.Minute

// A Listener is a service's setup socket.
type Listener struct {
	// Dir is the socket's directory.
	Dir string

	tb testing.TB
	l  *net.UnixListener
}

// Listen listens for clients of a service until the test ends.
func Listen(tb testing.TB, service string) *Listener {
	dir, err := os.MkdirTemp("", "puppet")
	require.NoError(tb, err)
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, service)})
	require.NoError(tb, err)
	tb.Cleanup(func() {
		_ = l.Close()
		_ = os.RemoveAll(dir)
	})
	return &Listener{dir, tb, l}
}

// A Peer is the daemon's end of one connection. Its methods fail the test on
// any trouble, so only the test's own goroutine may call them.
type Peer struct {
	Socket                    *net.UnixConn
	Requests, Replies, Events *ring.Ring
	// Dir holds the rings' files.
	Dir string

	tb         testing.TB
	maxMessage uint32
}

// Greet waits for a client and reads its handshake, but does not answer.
func (l *Listener) Greet() *Peer {
	require.NoError(l.tb, l.l.SetDeadline(time.Now().Add(Patience)))
	socket, err := l.l.AcceptUnix()
	require.NoError(l.tb, err)
	l.tb.Cleanup(func() { _ = socket.Close() })
	p := &Peer{Socket: socket, tb: l.tb}
	hello := wire.NewReader(p.read(24))
	p.maxMessage = hello.U32(16)
	return p
}

// Accept waits for a client, and connects it.
func (l *Listener) Accept() *Peer {
	p := l.Greet()
	p.Write(p.Offer())
	return p
}

// Offer makes the rings, and returns the reply to the handshake.
func (p *Peer) Offer() wire.Message {
	var err error
	p.Dir, err = os.MkdirTemp("/dev/shm", "qb-puppet-")
	require.NoError(p.tb, err)
	p.tb.Cleanup(func() { _ = os.RemoveAll(p.Dir) })
	var paths [3]string
	for i, r := range []**ring.Ring{&p.Requests, &p.Replies, &p.Events} {
		paths[i] = filepath.Join(p.Dir, []string{"request", "response", "event"}[i])
		*r, err = ring.Create(paths[i], int(p.maxMessage))
		require.NoError(p.tb, err)
		p.tb.Cleanup((*r).Close)
	}
	return Offer(40, p.maxMessage, paths)
}

// Offer returns a handshake's reply for shared memory, with its paths from at.
func Offer(at int, maxMessage uint32, paths [3]string) wire.Message {
	m := wire.NewMessage(-1, 12328)
	m.PutU32(24, 1)
	m.PutU32(28, maxMessage)
	for i, path := range paths {
		m.PutString(at+4096*i, path)
	}
	return m
}

// Write writes to the setup socket.
func (p *Peer) Write(data []byte) {
	_, err := p.Socket.Write(data)
	require.NoError(p.tb, err)
}

func (p *Peer) read(n int) []byte {
	require.NoError(p.tb, p.Socket.SetReadDeadline(time.Now().Add(Patience)))
	data := make([]byte, n)
	_, err := io.ReadFull(p.Socket, data)
	require.NoError(p.tb, err)
	return data
}

// Request waits for a doorbell, and returns the request that must be behind it.
func (p *Peer) Request() []byte {
	p.read(1)
	require.Equal(p.tb, 1, p.Requests.Take(1), "the doorbell came before the post")
	chunk, err := p.Requests.Peek()
	require.NoError(p.tb, err)
	require.NotNil(p.tb, chunk, "the post came before the chunk")
	defer p.Requests.Consume(chunk)
	return bytes.Clone(chunk)
}

// Put writes a chunk and posts it.
func (p *Peer) Put(r *ring.Ring, msg []byte) {
	ok, err := r.Write(msg, nil)
	require.NoError(p.tb, err)
	require.True(p.tb, ok, "the ring is full")
	r.Post(1)
}

// Reply sends a reply.
func (p *Peer) Reply(msg []byte) { p.Put(p.Replies, msg) }

// Event sends an event, and rings for it.
func (p *Peer) Event(msg []byte) {
	p.Put(p.Events, msg)
	p.Write([]byte{0})
}

// Die hangs up, and leaves the files behind.
func (p *Peer) Die() { require.NoError(p.tb, p.Socket.Close()) }

// Message returns a reply or event with the given status and body.
func Message(id, status int32, body string) wire.Message {
	m := wire.NewMessage(id, wire.ReplyHeaderSize+len(body))
	m.SetStatus(status)
	m.PutString(wire.ReplyHeaderSize, body)
	return m
}

// Go runs f in the background, while the test moves the puppet. The function
// that it returns waits for f.
func Go[T any](f func() (T, error)) func() (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = f()
		done <- err
	}()
	return sync.OnceValues(func() (T, error) {
		err := <-done
		return result, err
	})
}
