// Package quorumtest holds what the tests of quorum and votequorum share.
package quorumtest

import (
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// IDs returns its arguments as a list.
func IDs(ids ...ipc.NodeID) []ipc.NodeID { return ids }

// Tool runs corosync-quorumtool on a node, and returns its output.
func Tool(t *testing.T, n *ipctest.Node, args ...string) string {
	t.Helper()
	out, err := n.Command(await.Context(t), "corosync-quorumtool", args...).CombinedOutput()
	const inquorate = 2
	if exit := (*exec.ExitError)(nil); !errors.As(err, &exit) || exit.ExitCode() != inquorate {
		require.NoError(t, err, "%s", out)
	}
	return string(out)
}

// A Report is the status as corosync-quorumtool prints it.
type Report struct {
	// Fields holds the labelled lines, such as "Ring ID".
	Fields map[string]string
	// Members is sorted.
	Members []ipc.NodeID
	// Rows holds the columns after each member's id. The device's id is 0.
	Rows map[ipc.NodeID][]string
}

var (
	fieldLine = regexp.MustCompile(`(?m)^([A-Z][\w ]+): +(.*?) *$`)
	// In decimal, the tool prints an id above 2^31 as a negative number.
	memberLine = regexp.MustCompile(`(?m)^0x([0-9a-f]{8}) (.*)$`)
)

// Status returns what corosync-quorumtool says on a node.
func Status(t *testing.T, n *ipctest.Node) Report {
	t.Helper()
	out := Tool(t, n, "-s", "-H", "-i")
	r := Report{Fields: map[string]string{}, Rows: map[ipc.NodeID][]string{}}
	for _, m := range fieldLine.FindAllStringSubmatch(out, -1) {
		r.Fields[m[1]] = m[2]
	}
	for _, m := range memberLine.FindAllStringSubmatch(out, -1) {
		id, err := strconv.ParseUint(m[1], 16, 32)
		require.NoError(t, err)
		r.Rows[ipc.NodeID(id)] = strings.Fields(m[2])
		if id != 0 {
			r.Members = append(r.Members, ipc.NodeID(id))
		}
	}
	slices.Sort(r.Members)
	return r
}

// LargeIDs returns a cluster of three whose ids only udpu takes, and those ids.
func LargeIDs() (*ipctest.Config, []ipc.NodeID) {
	return &ipctest.Config{Nodes: 3, Settings: map[string]string{
		"totem.transport":        "udpu",
		"nodelist.node.0.nodeid": "4000000000",
		"nodelist.node.1.nodeid": "739512321",
		"nodelist.node.2.nodeid": "7",
	}}, IDs(7, 739512321, 4000000000)
}

// WithDevice returns a cluster that gives a quorum device one vote. The device's
// timeouts outlast any test, so that nothing can pass by waiting for them.
func WithDevice(nodes int) *ipctest.Config {
	return &ipctest.Config{Nodes: nodes, Settings: map[string]string{
		"quorum.device.model":        "test",
		"quorum.device.votes":        "1",
		"quorum.device.timeout":      "3600000",
		"quorum.device.sync_timeout": "3600000",
	}}
}
