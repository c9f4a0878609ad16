package lock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestTheLeaseCoversEachOfCorosyncsTimeouts(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, &ipctest.Config{Simulated: true, Settings: map[string]string{"totem.token": "4000", "totem.consensus": "7000"}}).Node(1)
	keys, err := cmap.Open(await.Context(t), n.IPC())
	require.NoError(t, err)
	defer keys.Close()
	leaseWith := func(key, value string) time.Duration {
		require.NoError(t, keys.Set(await.Context(t), key, cmap.ValueOf(value)))
		s := join(t, n, lock.Config{})
		defer s.Close()
		return s.Stats().Lease
	}
	assert.Equal(t, 14600*time.Millisecond, leaseWith("quorum.device.votes", "1"), "there is no device without a model")
	assert.Equal(t, 44600*time.Millisecond, leaseWith("quorum.device.model", "net"))
	assert.Equal(t, 19600*time.Millisecond, leaseWith("quorum.device.sync_timeout", "5000"))
}
