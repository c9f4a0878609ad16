package cpg_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

// After an echo that the reader has fetched itself, and after a flood, the
// daemon's bells are hushed. Nobody calls Next here to end that.
func TestTheLibraryGoesOnReadingWhenTheProgramStops(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, steady(2))
	g, peer := join(t, cluster.Node(1), "hush", noProbe), join(t, cluster.Node(2), "hush", sendOnly)
	for _, count := range []int{1, 5000, 1} {
		_, err := g.SendBatch(patient(t), make([][]byte, count))
		require.NoError(t, err)
		for range count {
			require.Empty(t, g.text())
		}
		before := g.Stats().MessagesReceived
		peer.say("unasked")
		eventually(t, "the message is queued", func() bool { return g.Stats().MessagesReceived > before })
		assert.Equal(t, "unasked", g.text())
	}
	require.NoError(t, g.Send(patient(t), nil))
	g.text()
	require.NoError(t, cluster.Node(1).Kill())
	eventually(t, "the loss is seen", func() bool { return g.Session().Context().Err() != nil })
	assert.ErrorIs(t, g.Send(patient(t), nil), ipc.ErrDisconnected)
}
