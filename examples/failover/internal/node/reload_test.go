package node

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestACorosyncThatIsNotConfiguredYetIsPointedOut(t *testing.T) {
	for addr, warns := range map[string]bool{"127.0.0.1": true, "10.77.0.1": false} {
		var log await.Log
		nodes := cmap.NodeList{{ID: 1, Links: []cmap.Link{{Addr: netip.MustParseAddr(addr)}}}}
		require.NoError(t, CheckResources(t.Context(), new(config.Config), nodes, log.Logger()))
		assert.Equal(t, warns, strings.Contains(log.String(), "list all nodes in corosync.conf"))
	}
}
