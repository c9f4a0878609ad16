package store

import (
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// Recover makes the directory the only voter of a new cluster, whose id it takes as its own too.
func (d *Dir) Recover(cluster uint64) error {
	content, err := d.Load()
	if err != nil {
		return err
	}
	return d.recover(content, cluster)
}

// Loss is replica.Loss, which explains the fields.
type Loss struct {
	Kept, Synced uint64
	Copy         string
}

// Salvage is Recover for the intact beginning of a damaged log, of which it keeps a copy.
func (d *Dir) Salvage(cluster uint64) (Loss, error) {
	content, err := d.Load()
	switch {
	case err == nil:
		return Loss{}, fmt.Errorf("%s is not damaged, so open it as it is, or see Recover", d.Path())
	case !errors.Is(err, format.ErrDamaged) || content.Head == nil:
		return Loss{}, err
	case !hasState(content):
		return Loss{}, d.damaged(logName, "has no command that is intact")
	}
	name := fmt.Sprintf("%s.damaged-%016x", logName, cluster)
	loss := Loss{Synced: d.synced.Index, Copy: d.fs.Path(name)}
	loss.Kept, _ = content.Last()
	if err := d.copyLog(name); err != nil {
		return Loss{}, d.writeError(err)
	}
	return loss, d.recover(content, cluster)
}

func (d *Dir) copyLog(name string) error {
	data, err := d.readFile(logName)
	if err != nil {
		return err
	}
	f, err := d.fs.Create(name)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	return errors.Join(err, f.Sync(), f.Close(), d.fs.Sync())
}

func hasState(content format.Update) bool {
	return content.Head != nil && content.Head.Active && (content.Head.Snapshot.Index > 1 || len(content.Entries) > 0)
}

// recover counts all entries as committed, since it cannot know which were.
func (d *Dir) recover(content format.Update, cluster uint64) error {
	if !hasState(content) {
		return fmt.Errorf("%w: %s has no state to recover; choose a node whose replica has been running", format.ErrForeign, d.Path())
	}
	head := content.Head
	head.ID, head.Incarnation = cluster, 0 // The log can know of later runs under the old id.
	self := []format.Member{{Node: head.Node, ID: head.ID, Roles: format.Voter}}
	head.Genesis = format.Genesis{Cluster: cluster, Replaces: append(head.Genesis.Replaces, head.Genesis.Cluster), Members: self}
	head.Snapshot.Roster, head.Refused = format.Roster{Index: head.Snapshot.Index, Members: self}, false
	for _, e := range content.Entries {
		if e.GetType() != pb.EntryNormal { // a change of the old cluster's members
			e.Type, e.Data = pb.EntryNormal.Enum(), nil
		}
	}
	// The missing vote shows that the new cluster has not had a leader yet.
	index, term := content.Last()
	content.State = format.HardState{Term: max(term, content.State.Term), Commit: index}
	return d.Write(content)
}
