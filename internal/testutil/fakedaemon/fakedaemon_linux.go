package fakedaemon

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/internal/wire"
)

// A Listener is a service's setup socket.
type Listener struct {
	// Dir is the socket's directory.
	Dir string

	tb testing.TB
	l  *net.UnixListener
}

// Listen listens for clients of a service until the test ends.
func Listen(tb testing.TB, service string) *Listener {
	dir := testenv.TempDir(tb)
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, service)})
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = l.Close() })
	return &Listener{dir, tb, l}
}

// A Peer is the daemon's end of one connection. Its methods fail the test on
// any trouble, so only the test's own goroutine may call them.
type Peer struct {
	Socket *net.UnixConn
	accept.Rings
	// Dir holds the rings' files.
	Dir string

	tb         testing.TB
	maxMessage uint32
}

// AcceptHandshake waits for a client and reads its handshake, but does not answer.
func (l *Listener) AcceptHandshake() *Peer {
	require.NoError(l.tb, l.l.SetDeadline(time.Now().Add(await.Timeout)))
	socket, err := l.l.AcceptUnix()
	require.NoError(l.tb, err)
	l.tb.Cleanup(func() { _ = socket.Close() })
	p := &Peer{Socket: socket, tb: l.tb}
	var ok bool
	p.maxMessage, ok = accept.ReadHello(p.read(accept.HelloSize))
	require.True(l.tb, ok, "the client has not begun with a handshake")
	return p
}

// Accept waits for a client, and connects it.
func (l *Listener) Accept() *Peer {
	p := l.AcceptHandshake()
	p.Write(p.CreateRings())
	return p
}

// CreateRings makes the rings, and returns the reply to the handshake.
func (p *Peer) CreateRings() wire.Message {
	var err error
	p.Dir, err = os.MkdirTemp("/dev/shm", "qb-fakedaemon-")
	require.NoError(p.tb, err)
	p.tb.Cleanup(func() { _ = os.RemoveAll(p.Dir) })
	answer, err := p.Create(p.Dir, p.maxMessage)
	p.tb.Cleanup(p.Close)
	require.NoError(p.tb, err)
	return answer
}

// Write writes to the setup socket.
func (p *Peer) Write(data []byte) {
	_, err := p.Socket.Write(data)
	require.NoError(p.tb, err)
}

func (p *Peer) read(n int) []byte {
	require.NoError(p.tb, p.Socket.SetReadDeadline(time.Now().Add(await.Timeout)))
	data := make([]byte, n)
	_, err := io.ReadFull(p.Socket, data)
	require.NoError(p.tb, err)
	return data
}

// Request waits for a notification, and returns the request that must be behind it.
func (p *Peer) Request() []byte {
	p.read(1)
	require.Equal(p.tb, 1, p.Requests.Take(1), "the notification came before the post")
	chunk, err := p.Requests.Peek()
	require.NoError(p.tb, err)
	require.NotNil(p.tb, chunk, "the post came before the chunk")
	defer p.Requests.Consume(chunk)
	return bytes.Clone(chunk)
}

// Put writes a chunk and posts it.
func (p *Peer) Put(r *shm.Ring, msg []byte) {
	ok, err := r.Write(msg, nil)
	require.NoError(p.tb, err)
	require.True(p.tb, ok, "the ring is full")
	r.Post(1)
}

// Reply sends a reply.
func (p *Peer) Reply(msg []byte) { p.Put(p.Replies, msg) }

// Event sends an event, and its notification.
func (p *Peer) Event(msg []byte) {
	p.Put(p.Events, msg)
	p.Write([]byte{0})
}

// HangUp hangs up, and leaves the files behind.
func (p *Peer) HangUp() { require.NoError(p.tb, p.Socket.Close()) }

// Message returns a reply or event with the given status and body.
func Message(id, status int32, body string) wire.Message {
	m := wire.NewMessage(id, wire.ReplyHeaderSize+len(body))
	m.SetStatus(status)
	m.PutString(wire.ReplyHeaderSize, body)
	return m
}
