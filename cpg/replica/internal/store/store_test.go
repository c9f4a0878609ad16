package store_test

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/syndtr/goleveldb/leveldb/journal"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/memdisk"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

// A writer changes a directory at random, and knows what it should hold.
type writer struct {
	random   *rand.Rand
	maxBytes int
	dir      *store.Dir
	// durable is the content after the last write that has returned, and next that
	// after the one under way.
	durable, next format.Update
	// unsure has earlier contents, which a power cut can bring back after a kill until the next Begin.
	unsure       []string
	snapshotOdds int
}

func newWriter(t *testing.T, seed uint64, maxBytes int) (*writer, *memdisk.Disk) {
	disk := memdisk.New()
	w := &writer{random: rand.New(rand.NewPCG(seed, 0)), maxBytes: maxBytes, dir: store.New(disk), snapshotOdds: 6}
	w.durable.Head = &format.Head{Name: "test", Node: 1, ID: 7, Active: true, Snapshot: format.Snapshot{Index: 1}}
	w.next = w.durable
	require.NoError(t, w.dir.Begin(w.durable))
	return w, disk
}

// append adds entries, some of which may replace older ones.
func (w *writer) append() error {
	kept := max(0, len(w.durable.Entries)-w.random.IntN(2)*w.random.IntN(6))
	u := format.Update{State: format.HardState{Term: w.durable.State.Term + 1, Vote: w.random.Uint64()}}
	for i := range 1 + w.random.IntN(3) {
		u.Entries = append(u.Entries, &pb.Entry{
			Index: new(w.durable.Head.Snapshot.Index + uint64(kept+i+1)), Term: new(u.State.Term),
			Data: bytes.Repeat([]byte{byte(1 + w.random.IntN(255))}, w.random.IntN(w.maxBytes)),
		})
	}
	w.next = format.Update{Head: w.durable.Head, State: u.State, Entries: slices.Concat(w.durable.Entries[:kept], u.Entries)}
	return w.settle(w.dir.Write(u))
}

func (w *writer) snapshot() error {
	w.next = w.durable
	head, cut := *w.durable.Head, len(w.durable.Entries)/2
	old := head.Snapshot.File
	head.Snapshot = format.Snapshot{Index: head.Snapshot.Index + uint64(cut), File: w.random.Uint64()}
	if err := w.dir.WriteSnapshot(&head.Snapshot, func(to io.Writer) error {
		_, err := to.Write(bytes.Repeat([]byte("state"), w.maxBytes))
		return err
	}); err != nil {
		return err
	}
	w.next.Head, w.next.Entries = &head, w.durable.Entries[cut:]
	if err := w.settle(w.dir.Write(w.next)); err != nil {
		return err
	}
	return w.dir.Do(&store.Op{Action: store.Remove, Chunk: format.Chunk{File: old}})
}

func (w *writer) settle(err error) error {
	if err == nil {
		w.durable = w.next
	}
	return err
}

// untilFailure writes until that fails.
func (w *writer) untilFailure() (err error) {
	for err == nil {
		if w.random.IntN(w.snapshotOdds) == 0 {
			err = w.snapshot()
		} else {
			err = w.append()
		}
	}
	return err
}

func encoded(u format.Update) string { return string(u.Append(u.Head.Append(nil))) }

// load checks that a directory has all that was durable, and at most one write more.
func (w *writer) load(t *testing.T, dir *store.Dir) format.Update {
	content, err := dir.Load()
	require.NoError(t, err)
	require.True(t, slices.Contains(append(w.unsure, encoded(w.durable), encoded(w.next)), encoded(content)))
	return content
}

func (w *writer) reopen(t *testing.T, disk *memdisk.Disk) {
	w.dir = store.New(disk)
	content := w.load(t, w.dir)
	w.durable, w.next = content, content
}

func TestAKillOrAPowerCutAtAnyMomentLosesOnlyTheWriteUnderWay(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		// Some of these records span several sectors, and some several of the log's blocks.
		w, disk := newWriter(t, seed, []int{50, 50, 50, 1500, 25000}[seed%5])
		for round := 0; round < []int{100, 100, 100, 20, 5}[seed%5]; round++ {
			disk.FailAfter(w.random.IntN(1 + w.random.IntN(40)))
			err := w.dir.Begin(w.durable)
			if err == nil {
				w.unsure, w.snapshotOdds = nil, []int{2, 6}[round%2]
				err = w.untilFailure()
			}
			require.ErrorIs(t, err, memdisk.ErrPowerCut)
			for range 3 {
				w.load(t, store.New(disk.AfterPowerCut(w.random, 0.5)))
			}
			if w.unsure = append(w.unsure, encoded(w.durable)); w.random.IntN(3) == 0 {
				disk.PowerCycle(w.random, w.random.Float64())
			}
			w.reopen(t, disk)
		}
	}
}

func TestASyncThatTheKernelRefusesIsAnError(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("directories can be locked on Linux only")
	}
	dir := t.TempDir()
	require.NoError(t, os.Symlink(os.DevNull, filepath.Join(dir, "log.new"))) // It takes writes, but no fsync or fdatasync.
	fs, err := store.Lock(dir)
	require.NoError(t, err)
	defer fs.Close()
	assert.ErrorIs(t, store.New(fs).Write(format.Update{Head: new(format.Head)}), syscall.EINVAL)
}

func TestDamageAnywhereIsAnErrorOrDoesNoHarm(t *testing.T) {
	t.Parallel()
	w, disk := newWriter(t, 1, 20)
	for _, write := range []func() error{w.append, w.append, w.snapshot, w.append, w.append, w.append} {
		require.NoError(t, write())
	}
	names, err := disk.List()
	require.NoError(t, err)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "synced" }) {
		intact, refused := disk.Bytes(name), 0
		for i := range len(bytes.TrimRight(intact, "\x00")) {
			flipped, zeroed := bytes.Clone(intact), bytes.Clone(intact)
			flipped[i] ^= 1 << (i % 8)
			clear(zeroed[i:min(i+8, len(zeroed))])
			for _, damaged := range [][]byte{flipped, zeroed, intact[:i]} {
				disk.Set(name, damaged)
				if content, err := store.New(disk).Load(); err == nil {
					require.Equal(t, encoded(w.durable), encoded(content), "%s at byte %d", name, i)
				} else {
					require.ErrorIs(t, err, format.ErrDamaged)
					require.ErrorContains(t, err, disk.Path(name))
					refused++
				}
				require.Equal(t, damaged, disk.Bytes(name))
			}
		}
		assert.Greater(t, refused, 200, name)
		disk.Set(name, intact)
	}
}

func TestAPowerCutAfterACheckOrCloseLeavesProofOfTheLastWrite(t *testing.T) {
	for _, flush := range []func(*store.Dir) error{(*store.Dir).Check, (*store.Dir).Close} {
		w, disk := newWriter(t, 1, 20)
		require.NoError(t, w.dir.Check())
		before := disk.Bytes("log")
		require.NoError(t, w.append())
		require.NoError(t, flush(w.dir))
		disk.PowerCycle(w.random, 0)
		disk.Set("log", before)
		_, err := store.New(disk).Load()
		assert.ErrorIs(t, err, format.ErrDamaged)
	}
}

func TestWithoutItsNoteALogStillShowsDamageBeforeItsLastWrite(t *testing.T) {
	w, disk := newWriter(t, 1, 5000)
	for range 20 { // They fill several of the log's blocks.
		require.NoError(t, w.append())
	}
	end := len(bytes.TrimRight(disk.Bytes("log"), "\x00"))
	require.NoError(t, w.append())
	disk.Set("synced", bytes.Repeat([]byte{1}, len(disk.Bytes("synced"))))
	w.reopen(t, disk)
	log := disk.Bytes("log")
	log[end-1] ^= 1
	disk.Set("log", log)
	_, err := store.New(disk).Load()
	assert.ErrorIs(t, err, format.ErrDamaged)
}

func TestAnOldCopyOfTheLogIsDamage(t *testing.T) {
	w, disk := newWriter(t, 1, 20)
	old := disk.Bytes("log")
	require.NoError(t, w.dir.Write(w.durable))
	disk.Set("log", old)
	_, err := store.New(disk).Load()
	assert.ErrorContains(t, err, "is an old copy")
}

func TestABackupThatIsCutAtAnyByteIsRefused(t *testing.T) {
	w, _ := newWriter(t, 1, 20)
	for _, write := range []func() error{w.append, w.append, w.snapshot} {
		require.NoError(t, write())
		var backup bytes.Buffer
		require.NoError(t, w.dir.Backup(&backup, w.durable))
		for size := 1; size < backup.Len(); size++ {
			require.ErrorIs(t, store.New(memdisk.New()).Restore(bytes.NewReader(backup.Bytes()[:size]), 9), format.ErrDamaged, "%d bytes", size)
		}
		require.NoError(t, store.New(memdisk.New()).Restore(&backup, 9))
	}
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		w, disk := newWriter(t, seed, 1000)
		disk.Capacity = 5000 + w.random.IntN(20000)
		err := w.untilFailure()
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorContains(t, err, "make room")
		w.reopen(t, disk)
	}
}

func TestALogOfALaterFormatAsksForAnUpgrade(t *testing.T) {
	var log bytes.Buffer
	records := journal.NewWriter(&log)
	record, err := records.Next()
	require.NoError(t, err)
	_, err = io.WriteString(record, "a mark, 16 bytesreplica log\n\x03")
	require.NoError(t, err)
	require.NoError(t, records.Close())
	disk := memdisk.New()
	disk.Set("log", log.Bytes())
	_, err = store.New(disk).Load()
	assert.ErrorIs(t, err, format.ErrVersion)
}

func TestASnapshotThatFailsLeavesNoFile(t *testing.T) {
	w, disk := newWriter(t, 0, 1)
	s := format.Snapshot{File: 1}
	require.ErrorIs(t, w.dir.WriteSnapshot(&s, func(io.Writer) error { return io.ErrClosedPipe }), io.ErrClosedPipe)
	assert.Error(t, w.dir.ReadSnapshot(s, func(*bufio.Reader) error { return nil }))
	names, _ := disk.List()
	assert.Equal(t, []string{"log", "synced"}, names)
}
