package store

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// Recover makes the directory the only voter of a new cluster. All its entries count
// as committed, since it cannot know which were.
func (d *Dir) Recover(cluster uint64) error {
	content, err := d.Load()
	if err != nil {
		return err
	}
	head := content.Head
	if head == nil || !head.Active || head.Snapshot.Index == 1 && len(content.Entries) == 0 {
		return fmt.Errorf("%w: %s has no state to recover; choose a node whose replica has been running", format.ErrForeign, d.Path())
	}
	self := []format.Member{{Node: head.Node, ID: head.ID, Roles: format.Voter}}
	head.Genesis = format.Genesis{Cluster: cluster, Replaces: append(head.Genesis.Replaces, head.Genesis.Cluster), Members: self}
	head.Snapshot.Roster = format.Roster{Index: head.Snapshot.Index, Members: self}
	for _, e := range content.Entries {
		if e.GetType() != pb.EntryNormal { // a change of the old cluster's members
			e.Type, e.Data = pb.EntryNormal.Enum(), nil
		}
	}
	content.State.Commit = head.Snapshot.Index + uint64(len(content.Entries))
	return d.Write(content)
}
