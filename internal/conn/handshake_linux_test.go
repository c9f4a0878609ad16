package conn

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/wire"
)

var goodPaths = [3]string{"/dev/shm/qb-1-2-3-x/qb-request-cpg", "/dev/shm/qb-1-2-3-x/qb-response-cpg", "/dev/shm/qb-1-2-3-x/qb-event-cpg"}

func TestTheHandshakeRepliesOfAllDaemonsAreUnderstood(t *testing.T) {
	for _, at := range []int{accept.Paths64, accept.Paths32} {
		h, err := decodeHandshakeReply(accept.Encode(at, fullBuffer, goodPaths), "cpg", fullBuffer)
		require.NoError(t, err)
		got := [3]string{h.request, h.response, h.event}
		assert.Equal(t, goodPaths, got)
	}
}

func TestTheBareNamesOfAnOldLibqbAreUnderstood(t *testing.T) {
	for _, at := range []int{accept.Paths64, accept.Paths32} {
		h, err := decodeHandshakeReply(accept.Encode(at, fullBuffer, [3]string{"cpg-request-1-2-3", "cpg-response-1-2-3", "cpg-event-1-2-3"}), "cpg", fullBuffer)
		require.NoError(t, err)
		assert.Equal(t, at == accept.Paths32, h.is32Bit)
		assert.Equal(t, "/dev/shm/qb-cpg-event-1-2-3", h.event)

		reply := accept.Encode(at, fullBuffer, [3]string{"qb-cpg-control-1-2-3", "qb-cpg-1-2-3"})
		reply.PutI32(replyTransport, transportSocket)
		sockets, err := decodeHandshakeReply(reply, "cpg", fullBuffer)
		require.NoError(t, err)
		assert.Equal(t, []string{"/dev/shm/qb-cpg-control-1-2-3"}, sockets.files())
		for _, file := range append(h.files(), sockets.files()...) {
			assert.Equal(t, "1-2-3", connectionOf(file))
		}
	}
}

func TestAHandshakeReplyCannotNameOtherFiles(t *testing.T) {
	for _, path := range []string{"", "/etc/important", "/dev/shm/other", "/dev/shm/qb-1-2-3-x/../../x", "/dev/shm/qb-other/qb-event"} {
		_, err := decodeHandshakeReply(accept.Encode(accept.Paths64, fullBuffer, [3]string{goodPaths[0], goodPaths[1], path}), "cpg", fullBuffer)
		assert.ErrorIs(t, err, wire.ErrMalformed, path)
	}
}

func FuzzHandshakeReply(f *testing.F) {
	// The input is the fixed fields and the paths, without the padding between them.
	f.Add([]byte(accept.Encode(accept.Paths64, fullBuffer, goodPaths)[:40]), goodPaths[0], goodPaths[1], goodPaths[2])
	f.Add([]byte(accept.Encode(accept.Paths32, fullBuffer, goodPaths)[:40]), goodPaths[0][4:], "x", "")
	f.Fuzz(func(t *testing.T, head []byte, request, response, event string) {
		reply := make([]byte, replySize)
		copy(reply, head)
		for i, path := range []string{request, response, event} {
			copy(reply[replyPaths64+i*replyPathSize:], path)
		}
		h, err := decodeHandshakeReply(reply, "cpg", fullBuffer)
		if err != nil {
			return
		}
		require.Equal(t, fullBuffer, h.maxMessage)
		for _, file := range h.files() {
			require.True(t, strings.HasPrefix(filepath.Clean(file), "/dev/shm/qb-"), file)
		}
	})
}
