package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"go.etcd.io/raft/v3"

	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/statedir"
	"github.com/go-corosync/corosync/ipc"
)

// Backup writes the state with every command that was committed before the call, for
// [Restore]. It waits as [Replica.Barrier] does, and commands go on while it writes. After
// an error, what it has written is of no use. It has the last snapshot and the commands since
// then, so it can hold values that have been deleted.
func (r *Replica) Backup(ctx context.Context, w io.Writer) error {
	if w == nil {
		return opError("back up", fmt.Errorf("%w: the writer is nil", ipc.ErrInvalid))
	}
	if err := r.call(ctx, &core.Call{Kind: core.Barrier}); err != nil {
		return opError("back up", err)
	}
	r.mu.Lock()
	content := r.core.Pin()
	r.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	err := r.dir.Backup(apply.ContextWriter(ctx, w), content)
	r.input(func() { r.core.Unpin(content.Head.Snapshot.File, errors.Is(err, ErrDamaged)) })
	switch {
	case err != nil && r.ctx.Err() != nil:
		err = r.core.Err()
	case errors.Is(err, ErrDamaged):
		err = fmt.Errorf("%w: the snapshot in %s is being replaced, so try again soon", ErrDamaged, r.dir.Path())
	}
	return opError("back up", err)
}

// Restore fills a directory from what [Replica.Backup] has written, on any node of any
// cluster. The directory must be empty or missing, and stays so after an error, which wraps
// [ErrDamaged] if the backup is, and [ipc.ErrInvalid] if it is none. Go on as after [Recover]: restore on one node only, while
// no replica of that name runs.
func Restore(dir string, backup io.Reader) error {
	if backup == nil {
		return opError("restore", fmt.Errorf("%w: the reader is nil", ipc.ErrInvalid))
	}
	if dir != "" {
		if err := statedir.Make(dir); err != nil {
			return opError("restore", err)
		}
	}
	return withDir("restore", dir, func(d *store.Dir) error { return d.Restore(backup, newID()) })
}

// Recover makes the replica in a directory the only voter of a new cluster. It is the
// last resort when a majority of the voters is gone for good, and is for an operator
// to decide: commands that this replica had not got are lost, and some that were never
// acknowledged may take effect.
//
// Stop all replicas first, and recover only the one that [Inspect] shows to be furthest.
// Then open it, open the others with empty directories, and call [Replica.AddVoter] for
// each. If it hears an old or another recovered replica first, it ends with [ErrForeign].
//
// Recover does not need corosync. It writes a new log, so it must run as the user that owns
// the directory.
func Recover(dir string) error {
	return withDir("recover", dir, func(d *store.Dir) error { return d.Recover(newID()) })
}

// A Loss tells what [Salvage] has dropped: all entries of the log after Kept. One entry can
// hold many commands, which may have been acknowledged.
type Loss struct {
	// Kept is the index of the last entry that is kept. Synced is that of the last which the
	// log is known to have had, or 0 if nothing is known of that.
	Kept, Synced uint64
	// Copy is the path of a copy of the damaged log.
	Copy string
}

// String says what was dropped, in a sentence.
func (l Loss) String() string {
	if l == (Loss{}) {
		return "nothing was dropped"
	}
	dropped := fmt.Sprintf("the log's entries %d to %d were dropped", l.Kept+1, l.Synced)
	if l.Synced <= l.Kept {
		dropped = fmt.Sprintf("whatever the log had after entry %d was dropped", l.Kept)
	}
	return fmt.Sprintf("%s, and %s is a copy of the damaged file", dropped, l.Copy)
}

// Salvage is [Recover] for a directory whose log is damaged. It keeps all that comes before
// the damage. Use it only if no intact directory or backup has more.
func Salvage(dir string) (Loss, error) {
	var loss store.Loss
	err := withDir("salvage", dir, func(d *store.Dir) (err error) {
		loss, err = d.Salvage(newID())
		return err
	})
	return Loss(loss), err
}

// Info describes a replica's directory.
type Info struct {
	// Name is that of the state.
	Name string
	// Node is the node that the directory belongs to. It is 0 from Restore until Open.
	Node ipc.NodeID
	// Cluster is the random id of the history, or 0 before the first start. Recover and Restore make a new one.
	Cluster uint64
	// Term and Index are those of the log's last entry. [Info.Compare] goes by them.
	Term, Index uint64
	// Committed is how far the replica knew the log to be committed. Later entries may have been too.
	Committed uint64
	// SnapshotIndex and SnapshotBytes describe the snapshot that the log begins with, if there is one.
	SnapshotIndex uint64
	SnapshotBytes int64
}

// Compare returns a positive number if this directory is further than another of its
// cluster, and a negative one if it is behind. The furthest is the one to [Recover].
func (i Info) Compare(other Info) int {
	return cmp.Or(cmp.Compare(i.Term, other.Term), cmp.Compare(i.Index, other.Index))
}

// Inspect checks all files of a replica that is closed, and describes them. It changes
// nothing, and does not need corosync. An empty directory gives the zero Info. If the error
// wraps [ErrDamaged], the Info describes what [Salvage] would keep, or is zero.
func Inspect(dir string) (info Info, _ error) {
	err := withDir("inspect", dir, func(d *store.Dir) error {
		content, err := d.Load()
		if content.Head != nil {
			info = describe(content)
		}
		return err
	})
	return info, err
}

func describe(content format.Update) Info {
	head := content.Head
	info := Info{Name: head.Name, Node: head.Node}
	if head.Active {
		info.Cluster = head.Genesis.Cluster
		info.Index, info.Term = content.Last()
		info.Committed = min(info.Index, max(content.State.Commit, head.Snapshot.Index))
	}
	if s := head.Snapshot; s.File != 0 {
		info.SnapshotIndex, info.SnapshotBytes = s.Index, s.Size
	}
	return info
}

func newID() uint64 { return 1 + rand.Uint64N(raft.LocalApplyThread-1) }

func withDir(op, dir string, use func(*store.Dir) error) error {
	if dir == "" {
		return opError(op, fmt.Errorf("%w: the directory's name is empty", ipc.ErrInvalid))
	}
	fs, err := store.Lock(dir)
	if err != nil {
		return opError(op, err)
	}
	d := store.New(fs)
	return opError(op, errors.Join(use(d), d.Close()))
}
