package conn

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	daemon "github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/wire"
)

var goodPaths = [3]string{"/dev/shm/qb-1-2-3-x/qb-request-cpg", "/dev/shm/qb-1-2-3-x/qb-response-cpg", "/dev/shm/qb-1-2-3-x/qb-event-cpg"}

func TestOffersOfAllDaemonsAreUnderstood(t *testing.T) {
	for _, at := range []int{daemon.Paths64, daemon.Paths32} {
		o, err := decodeHandshakeReply(daemon.Encode(at, fullBuffer, goodPaths), "cpg", fullBuffer)
		require.NoError(t, err)
		got := [3]string{o.request, o.response, o.event}
		assert.Equal(t, goodPaths, got)
	}
}

func TestTheBareNamesOfAnOldLibqbAreUnderstood(t *testing.T) {
	for _, at := range []int{daemon.Paths64, daemon.Paths32} {
		o, err := decodeHandshakeReply(daemon.Encode(at, fullBuffer, [3]string{"cpg-request-1-2-3", "cpg-response-1-2-3", "cpg-event-1-2-3"}), "cpg", fullBuffer)
		require.NoError(t, err)
		assert.Equal(t, at == daemon.Paths32, o.is32Bit)
		assert.Equal(t, "/dev/shm/qb-cpg-event-1-2-3", o.event)

		reply := daemon.Encode(at, fullBuffer, [3]string{"qb-cpg-control-1-2-3", "qb-cpg-1-2-3"})
		reply.PutI32(replyTransport, transportSocket)
		sockets, err := decodeHandshakeReply(reply, "cpg", fullBuffer)
		require.NoError(t, err)
		assert.Equal(t, []string{"/dev/shm/qb-cpg-control-1-2-3"}, sockets.files())
		for _, file := range append(o.files(), sockets.files()...) {
			assert.Equal(t, "1-2-3", connectionOf(file))
		}
	}
}

func TestAnOfferCannotNameOtherFiles(t *testing.T) {
	for _, path := range []string{"", "/etc/important", "/dev/shm/other", "/dev/shm/qb-1-2-3-x/../../x", "/dev/shm/qb-other/qb-event"} {
		_, err := decodeHandshakeReply(daemon.Encode(daemon.Paths64, fullBuffer, [3]string{goodPaths[0], goodPaths[1], path}), "cpg", fullBuffer)
		assert.ErrorIs(t, err, wire.ErrMalformed, path)
	}
}

func FuzzHandshakeReply(f *testing.F) {
	// The input is the fixed fields and the paths, without the padding between them.
	f.Add([]byte(daemon.Encode(daemon.Paths64, fullBuffer, goodPaths)[:40]), goodPaths[0], goodPaths[1], goodPaths[2])
	f.Add([]byte(daemon.Encode(daemon.Paths32, fullBuffer, goodPaths)[:40]), goodPaths[0][4:], "x", "")
	f.Fuzz(func(t *testing.T, head []byte, request, response, event string) {
		reply := make([]byte, replySize)
		copy(reply, head)
		for i, path := range []string{request, response, event} {
			copy(reply[replyPaths64+i*replyPathSize:], path)
		}
		o, err := decodeHandshakeReply(reply, "cpg", fullBuffer)
		if err != nil {
			return
		}
		require.Equal(t, fullBuffer, o.maxMessage)
		for _, file := range o.files() {
			require.True(t, strings.HasPrefix(filepath.Clean(file), "/dev/shm/qb-"), file)
		}
	})
}
