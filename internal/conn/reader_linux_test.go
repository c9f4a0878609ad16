package conn

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/fakedaemon"
	"github.com/go-corosync/corosync/internal/wire"
)

// A heldHandler counts events, and holds up the reader at the first.
type heldHandler struct {
	events  atomic.Int32
	release chan struct{}
}

func (h *heldHandler) Stall(error) {}

func (h *heldHandler) Event([]byte) {
	if h.events.Add(1) == 1 {
		<-h.release
	}
}

func dialFake(t *testing.T) (*Conn, *fakedaemon.Peer) {
	l := fakedaemon.Listen(t, "cpg")
	dialed := await.Go(func() (*Conn, error) { return Dial(await.Context(t), "cpg", Options{SocketDir: l.Dir}) })
	p := l.Accept()
	c, err := dialed()
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, p
}

// A daemon that has met a full socket sends all the notifications that it owes in
// one write. Any that stay unread after a backlog wake nobody.
func TestPiledUpNotificationsAreClearedWhenABacklogEnds(t *testing.T) {
	for _, dies := range []bool{false, true} {
		c, p := dialFake(t)
		h := &heldHandler{release: make(chan struct{})}
		c.Listen(h)
		c.SetEchoesDue(backlog)
		p.Event(fakedaemon.Message(5, 1, ""))
		await.Until(t, "the first event is read", func() bool { return h.events.Load() == 1 })
		p.Write(make([]byte, 50_000))
		if dies {
			p.HangUp()
		}
		close(h.release)

		await.Until(t, "the socket is empty, and a hang-up is seen", func() bool {
			unread, err := unix.IoctlGetInt(c.t.(*shmTransport).fd, unix.SIOCINQ)
			require.NoError(t, err)
			return unread == 0 && dies == (c.Err() != nil)
		})
	}
}

// A recorder keeps what it is told, in order.
type recorder chan string

func (r recorder) Event(msg []byte)  { r <- string(msg[wire.ReplyHeaderSize:]) }
func (r recorder) Stall(cause error) { r <- fmt.Sprint("stall: ", cause) }

func (r recorder) expect(t *testing.T, want ...string) {
	t.Helper()
	for _, text := range want {
		require.Equal(t, text, await.Recv(t, r))
	}
}

func TestAStallFollowsEarlierEventsAndIsToldHoweverShortItWas(t *testing.T) {
	c, p := dialFake(t)
	r := make(recorder, 10)
	c.Listen(r)
	c.readMu.Lock()
	p.Put(p.Events, fakedaemon.Message(5, 1, "earlier"))
	c.SetStalled(errors.New("silent"))
	c.SetStalled(nil)
	c.readMu.Unlock()
	r.expect(t, "earlier", "stall: silent", "stall: <nil>")
}

func TestANewHandlerLearnsOfAPresentStallFirstAndOfNoPastOne(t *testing.T) {
	c, p := dialFake(t)
	c.SetStalled(errors.New("past"))
	c.SetStalled(nil)
	c.SetStalled(errors.New("present"))
	p.Event(fakedaemon.Message(5, 1, "stale"))
	r := make(recorder, 10)
	c.Listen(r)
	r.expect(t, "stall: present", "stale")
}

func TestCloseWaitsUntilTheHandlerHasHadWhatHadArrived(t *testing.T) {
	c, p := dialFake(t)
	r := make(recorder, 10)
	c.Listen(r)
	p.Put(p.Events, fakedaemon.Message(5, 1, "never notified"))
	c.Close()
	require.Len(t, r, 1)
}
