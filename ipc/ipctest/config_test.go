package ipctest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

func TestBadConfigIsRefused(t *testing.T) {
	for _, tc := range []struct {
		cfg  Config
		want string
	}{
		{Config{Nodes: 6}, "1 to 5 nodes, not 6"},
		{Config{Nodes: -1}, "1 to 5 nodes, not -1"},
		{Config{Links: 9}, "1 to 8 links, not 9"},
		{Config{ShmSize: -1}, "/dev/shm cannot be -1"},
		{Config{Simulated: true, Version: 9}, "9 is not a Version"},
		{Config{Down: []ipc.NodeID{2}}, "no node 2"},
		{Config{Settings: settings{"token": "1"}}, `"token": want a key`},
		{Config{Settings: settings{"uidgid.0": "1"}}, `"uidgid.0": want a key`},
		{Config{Settings: settings{"totem..token": ""}}, "want a path"},
		{Config{Settings: settings{"totem.token": "1\n}"}}, "cannot hold the value"},
		{Config{Settings: settings{"logging": ""}}, `"logging.to_stderr" cannot be changed`},
		{Config{Settings: settings{"system.state_dir": "/x"}}, `"system.state_dir" cannot be changed`},
		{Config{Settings: settings{"nodelist.node.0.ring0_addr": "10.77.0.9"}}, `ring0_addr" cannot be changed`},
		{Config{Settings: settings{"nodelist.node.0.nodeid": "0"}}, "not a node id"},
		{Config{Settings: settings{"nodelist.node.0.nodeid": "4294967296"}}, "not a node id"},
		{Config{Nodes: 2, Settings: settings{"nodelist.node.0.nodeid": "2"}}, "two nodes have the id 2"},
		{Config{IPv6: true, Settings: settings{"nodelist.node.0.nodeid": ""}}, "needed with IPv6"},
	} {
		_, err := New(await.Context(t), &tc.cfg)
		assert.ErrorContains(t, err, tc.want)
	}
}

func TestSettingsBecomeSections(t *testing.T) {
	base := settings{"quorum.provider": "old", "quorum.device.votes": "1", "quorumx.kept": "yes"}
	_, err := base.with(nil)
	require.Error(t, err, "the fixed settings are missing")

	s, err := base.with(settings{
		"quorum": "", "quorum.provider": "new",
		"a.node.10.id": "ten", "a.node.2.id": "two", "a.node.2.deep.x": "y", "a.top": "1",
		"system.state_dir": stateDir, "logging.to_stderr": "yes",
	})
	require.NoError(t, err)
	assert.Equal(t, `a {
	top: 1
	node {
		id: two
		deep {
			x: y
		}
	}
	node {
		id: ten
	}
}
quorum {
	provider: new
}
system {
	state_dir: /run/corosync-state
}
logging {
	to_stderr: yes
}
quorumx {
	kept: yes
}
`, s.String())
	assert.Equal(t, "old", base["quorum.provider"], "the original was changed")
}
