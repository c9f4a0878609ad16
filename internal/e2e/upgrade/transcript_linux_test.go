package upgrade

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A transcript tells what two members of the release did, on the nodes 1 and 2 of a
// simulated cluster. Each line is a step: a node, a verb, and perhaps a text.
//
//	start, stop, kill  the node's command starts, gets SIGTERM or gets SIGKILL
//	prints TEXT        the command has written the text
//	fence              the command's fence succeeds
//	request LINE       a client sends a line
//	reply LINE         that client gets a line
//	packet HEX         the command sends a packet, while both are in the group
type step struct {
	node       ipc.NodeID
	verb, text string
}

func (s step) String() string {
	return strings.TrimSpace(fmt.Sprintf("%d %s %s", s.node, s.verb, s.text))
}

func (s step) packet(t *testing.T) packet {
	p, err := hex.DecodeString(s.text)
	require.NoError(t, err)
	return p
}

// groups has the group of each command that has a transcript.
var groups = map[string]string{"lockd": "lockd", "failover": "failover/web"}

func transcriptPath(command string) string { return filepath.Join("testdata", command+".txt") }

func readTranscript(t *testing.T, command string) (steps []step) {
	data, err := os.ReadFile(transcriptPath(command))
	require.NoError(t, err)
	for line := range strings.Lines(string(data)) {
		number, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		node, err := strconv.ParseUint(number, 10, 32)
		require.NoError(t, err, line)
		verb, text, _ := strings.Cut(rest, " ")
		steps = append(steps, step{ipc.NodeID(node), verb, text})
	}
	return steps
}

func startSimulated(t *testing.T) *ipctest.Cluster {
	return testcluster.Start(t, &ipctest.Config{Simulated: true, Nodes: 3})
}

// A member is a real command that takes a node's steps.
type member struct {
	*process
	t       *testing.T
	build   build
	command string
	node    *ipctest.Node
	dir     string
	client  *client // only for lockd
}

// take takes any step but a reply or a packet.
func (m *member) take(s step) {
	switch s.verb {
	case "start":
		m.start()
	case "stop":
		if m.client != nil {
			require.NoError(m.t, m.client.Close())
		}
		m.stop()
	case "kill":
		m.kill()
	case "prints":
		m.awaitOutput(s.text)
	case "fence":
		require.NoError(m.t, os.WriteFile(filepath.Join(m.dir, "off"), nil, 0o600))
	case "request":
		m.client.send(s.text)
	default:
		require.Fail(m.t, "there is no such step", "%v", s)
	}
}

func (m *member) start() {
	m.dir = tempDir(m.t)
	// Each step "fence" lets one fence succeed. The loop ends with the directory at the latest.
	fence := fmt.Sprintf(`echo "waiting to fence $LOCKD_NODE"; until rm %[1]s/off 2>/dev/null; do [ -d %[1]s ] || exit 1; sleep 0.02; done`, m.dir)
	flags := []string{"-socket-dir", m.node.IPC().SocketDir, "-fence", fence}
	if m.command == "failover" {
		m.process = startDaemon(m.t, nil, m.build.path("failover"), append(flags, "-name", "web", "-delay", "0", "sh", "-c", "echo serving; exec sleep 600")...)
		return
	}
	socket := filepath.Join(m.dir, "socket")
	m.process = startDaemon(m.t, nil, m.build.path("lockd"), append([]string{"serve", "-listen", socket}, flags...)...)
	m.client = dial(m.t, socket)
}
