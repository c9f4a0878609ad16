package ipc_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestEveryServiceOfARealDaemonAnswers(t *testing.T) {
	node := testcluster.Start(t, nil).Node(1)
	for _, service := range []string{"cpg", "quorum", "votequorum", "cfg", "cmap"} {
		c, err := ipc.Dial(await.Context(t), service, node.IPC())
		require.NoError(t, err)
		_, err = c.Call(await.Context(t), 99, nil)
		assert.ErrorIs(t, err, ipc.CodeInvalidParam, service)
		if service == "cpg" {
			m, err := c.Call(await.Context(t), 4, nil)
			require.NoError(t, err)
			body := wire.NewReader(m.Body)
			assert.Equal(t, uint32(1), body.U32(0), "the local node")
		}
		require.NoError(t, c.Close())
	}
}

func TestDialSaysWhereItLooked(t *testing.T) {
	dir := t.TempDir()
	_, err := ipc.Dial(await.Context(t), "cpg", &ipc.Config{SocketDir: dir})
	var op *ipc.OpError
	require.ErrorAs(t, err, &op)
	assert.Equal(t, []string{"cpg", "dial"}, []string{op.Service, op.Op})
	assert.ErrorContains(t, err, "nothing listens on "+dir+"/cpg")

	_, err = ipc.Dial(await.Context(t), "cpg", &ipc.Config{SocketDir: filepath.Join(dir, "missing")})
	assert.ErrorContains(t, err, "the socket directory does not exist")
	_, err = ipc.Dial(await.Context(t), "cpg", &ipc.Config{SocketDir: filepath.Join(dir, strings.Repeat("x", 108))})
	assert.ErrorContains(t, err, "longer than the kernel's limit")
	_, err = ipc.Dial(await.Context(t), "../cpg", &ipc.Config{SocketDir: dir})
	assert.ErrorContains(t, err, "not the name of a service")
}

func TestAListenerOfAnotherUserIsNotTrusted(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	_, err := ipc.Dial(await.Context(t), "cpg", &ipc.Config{SocketDir: l.Dir, TrustedUIDs: []int{os.Geteuid() + 1}})
	assert.ErrorIs(t, err, os.ErrPermission)
	assert.ErrorContains(t, err, fmt.Sprintf("belongs to uid %d", os.Geteuid()))
	assert.ErrorContains(t, err, "TrustedUIDs")
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	for errno, advice := range map[syscall.Errno]string{
		syscall.EACCES: fmt.Sprintf(`uidgid section with "uid: %d"`, os.Geteuid()),
		syscall.ENOSPC: "/dev/shm is full",
		syscall.EMFILE: "corosync is out of file descriptors",
		syscall.EAGAIN: "still starting",
		syscall.ENOSYS: "shutting down",
		syscall.ENOMEM: "cannot allocate memory",
	} {
		dialed := dial(t, l)
		l.AcceptHandshake().Write(accept.Refusal(errno))
		_, err := dialed()
		assert.ErrorContains(t, err, advice)
		assert.Equal(t, errno == syscall.EACCES, errors.Is(err, os.ErrPermission), errno)
		assert.NotErrorIs(t, err, errors.ErrUnsupported, "it would not be tried again")
	}
}

func TestTheHandshakeMayArriveInPieces(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	dialed := dial(t, l)
	p := l.AcceptHandshake()
	for piece := range slices.Chunk(p.CreateRings(), 13) {
		p.Write(piece)
	}
	c, err := dialed()
	require.NoError(t, err)
	require.NoError(t, c.Close())
}

func TestAnUnknownTransportIsRefused(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	dialed := dial(t, l)
	p := l.AcceptHandshake()
	answer := p.CreateRings()
	answer.PutU32(24, 3)
	p.Write(answer)
	_, err := dialed()
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestDialHonoursItsDeadlineAgainstASilentDaemon(t *testing.T) {
	l := fakedaemon.Listen(t, "cpg")
	ctx, cancel := context.WithCancel(await.Context(t))
	dialed := await.Go(func() (*ipc.Conn, error) { return ipc.Dial(ctx, "cpg", &ipc.Config{SocketDir: l.Dir}) })
	l.AcceptHandshake()
	<-await.Briefly(t).Done()
	cancel()
	_, err := dialed()
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, ipc.ErrStalled)
}

func TestEveryCodeHasASentence(t *testing.T) {
	for code := ipc.CodeOK; code <= ipc.CodeSecurity; code++ {
		known := code <= ipc.CodeContextNotFound || code == ipc.CodeTooManyGroups || code == ipc.CodeSecurity
		assert.Equal(t, known, strings.Contains(code.Error(), "(CS_"), code.Error())
	}
	assert.ErrorIs(t, ipc.CodeNotSupported, errors.ErrUnsupported)
}
