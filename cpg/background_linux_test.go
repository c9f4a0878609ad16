package cpg_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

// Notifications are off while a caller polls and while a backlog gathers. They must
// be on again afterwards, though nobody calls Next.
func TestTheLibraryGoesOnReadingWhenTheProgramStops(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Stable(2))
	g, peer := join(t, cluster.Node(1), "unread", noProbe), join(t, cluster.Node(2), "unread", sendOnly)
	for _, count := range []int{1, 5000, 1} {
		_, err := g.SendBatch(await.Context(t), make([][]byte, count))
		require.NoError(t, err)
		for range count {
			require.Empty(t, g.text())
		}
		before := g.Stats().MessagesReceived
		peer.say("unasked")
		await.Until(t, "the message is queued", func() bool { return g.Stats().MessagesReceived > before })
		assert.Equal(t, "unasked", g.text())
	}
	require.NoError(t, g.Send(await.Context(t), nil))
	g.text()
	require.NoError(t, cluster.Node(1).Kill())
	await.Until(t, "the loss is seen", func() bool { return g.Session().Context().Err() != nil })
	assert.ErrorIs(t, g.Send(await.Context(t), nil), ipc.ErrDisconnected)
}
