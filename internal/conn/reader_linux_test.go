package conn

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
)

// A daemon that has met a full socket sends all the notifications that it owes in one
// write. Any that stay unread after a flood wake nobody.
func TestABacklogOfBellsIsClearedWhenAFloodEnds(t *testing.T) {
	for _, dies := range []bool{false, true} {
		l := fakedaemon.Listen(t, "cpg")
		dialed := await.Go(func() (*Conn, error) { return Dial(t.Context(), "cpg", Options{SocketDir: l.Dir}) })
		p := l.Accept()
		c, err := dialed()
		require.NoError(t, err)
		defer c.Close()

		var calls atomic.Int32
		backlogged := make(chan struct{})
		c.Listen(func() Outlook {
			if calls.Add(1) > 1 {
				return Calm
			}
			<-backlogged
			return Flood
		})
		p.Write(make([]byte, 1))
		await.Until(t, "the first bell is heard", func() bool { return calls.Load() == 1 })
		p.Write(make([]byte, 50_000))
		if dies {
			p.Die()
		}
		close(backlogged)

		await.Until(t, "the socket is empty, and a hang-up is seen", func() bool {
			unread, err := unix.IoctlGetInt(c.t.(*shmTransport).setup.fd, unix.SIOCINQ)
			require.NoError(t, err)
			return unread == 0 && dies == (c.Err() != nil)
		})
	}
}
