package upgrade

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

// A client is a connection to lockd.
type client struct {
	net.Conn
	t     *testing.T
	lines *bufio.Reader
}

func dial(t *testing.T, socket string) *client {
	var conn net.Conn
	await.Until(t, "lockd listens", func() bool {
		var err error
		conn, err = net.DialTimeout("unix", socket, await.Timeout)
		return err == nil
	})
	t.Cleanup(func() { _ = conn.Close() })
	return &client{conn, t, bufio.NewReader(conn)}
}

func (c *client) send(line string) {
	require.NoError(c.t, c.SetWriteDeadline(time.Now().Add(await.Timeout)))
	_, err := fmt.Fprintln(c, line)
	require.NoError(c.t, err)
}

func (c *client) receive() string {
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(await.Timeout)))
	line, err := c.lines.ReadString('\n')
	require.NoError(c.t, err)
	return strings.TrimSuffix(line, "\n")
}

// A reply has the fields of version 1 of the client protocol that are the same in each
// run, and the token.
type reply struct {
	ID     uint64
	Event  string
	Token  uint64 `json:",string"`
	Status status
}

type status struct {
	State   string
	Members []struct{ Node ipc.NodeID }
	Fencing []ipc.NodeID
	Locks   []struct {
		Name             string
		Holders, Waiters []statusEntry
	}
}

type statusEntry struct {
	Node ipc.NodeID
	PID  uint32
	Mode string
}

func parseReply(t *testing.T, line string) (r reply) {
	require.NoError(t, json.Unmarshal([]byte(line), &r), line)
	for _, l := range r.Status.Locks { // Holders come in no particular order.
		slices.SortFunc(l.Holders, func(a, b statusEntry) int { return cmp.Compare(a.PID, b.PID) })
	}
	return r
}
