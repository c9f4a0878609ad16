package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) {
	if os.Getenv(asMember) != "" {
		runMember(os.Args[1])
		return
	}
	goleak.VerifyTestMain(m)
}

// A list is a Machine that keeps the ids of its commands, and answers each with its position.
type list struct {
	mu  sync.Mutex
	ids []uint64
}

func command(id uint64) []byte { return binary.LittleEndian.AppendUint64(nil, id) }

func (l *list) Apply(command []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = append(l.ids, binary.LittleEndian.Uint64(command))
	return binary.LittleEndian.AppendUint64(nil, uint64(len(l.ids)-1))
}

func (l *list) read() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.ids)
}

func (l *list) Snapshot() (io.WriterTo, error) {
	data, err := binary.Append(nil, binary.LittleEndian, l.read())
	return bytes.NewReader(data), err
}

func (l *list) Restore(r io.Reader) error {
	data, err := io.ReadAll(r)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = nil
	for id := range slices.Chunk(data, 8) {
		l.ids = append(l.ids, binary.LittleEndian.Uint64(id))
	}
	return err
}

// shortLog makes a snapshot due after some 25 entries.
func shortLog(s *testhook.Settings) {
	s.Limits = core.Limits{MinLog: 4 << 10, Retained: 64 << 10, Backlog: 1 << 20, Batch: 1 << 10, Chunk: 1 << 10}
}

func simulated(t *testing.T, nodes int) *ipctest.Cluster {
	t.Parallel()
	return testcluster.Simulate(t, nodes)
}

// A member is a replica of a list, with a short log.
type member struct {
	*replica.Replica
	list *list
	node *ipctest.Node
	dir  string
}

func tryOpen(ctx context.Context, tb testing.TB, node *ipctest.Node, dir string, m replica.Machine) (*replica.Replica, error) {
	r, err := replica.Open(ctx, "test", m, &replica.Config{IPC: *node.IPC(), Dir: dir})
	if err == nil {
		tb.Cleanup(func() { _ = r.Close() })
	}
	return r, err
}

func open(t *testing.T, node *ipctest.Node, dir string) *member {
	m := &member{list: new(list), node: node, dir: dir}
	var err error
	m.Replica, err = tryOpen(testhook.With(await.Context(t), shortLog), t, node, dir, m.list)
	require.NoError(t, err)
	return m
}

// openAll returns a voter on each node.
func openAll(t *testing.T, c *ipctest.Cluster) (members []*member) {
	for _, node := range c.Nodes() {
		members = append(members, open(t, node, t.TempDir()))
	}
	for _, m := range members {
		require.NoError(t, m.WaitVoter(await.Context(t)))
	}
	return members
}

func closeAll(t *testing.T, members []*member) {
	for _, m := range members {
		require.NoError(t, m.Close())
	}
}

// awaitSnapshot returns once a replica's stored log begins with a snapshot.
func awaitSnapshot(t *testing.T, r *replica.Replica) {
	await.Until(t, "a snapshot is taken", func() bool { return r.Stats().Snapshots > 0 })
	require.NoError(t, r.WaitVoter(await.Context(t))) // Its entry is written after the new log.
}

// apply applies the commands from first to last, and returns their ids.
func (m *member) apply(t *testing.T, first, last uint64) (ids []uint64) {
	for id := first; id <= last; id++ {
		_, err := m.Apply(await.Context(t), command(id))
		require.NoError(t, err)
		ids = append(ids, id)
	}
	return ids
}

func (m *member) has(t *testing.T, ids []uint64) {
	require.NoError(t, m.Barrier(await.Context(t)))
	require.Equal(t, ids, m.list.read())
}

func flip(name string, offset int) error {
	data, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	data[offset] ^= 1
	return os.WriteFile(name, data, 0o600)
}

// contents returns all files of a directory.
func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(dir, e.Name()))
		require.NoError(t, err)
		files[e.Name()] = string(data)
	}
	return files
}
