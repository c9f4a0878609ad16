// Package format holds the values that replicas store and exchange, and their bytes.
// docs/replica-format.md describes them.
package format

import (
	"errors"
	"fmt"
	"hash/crc32"

	"go.etcd.io/raft/v3"

	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// These are the versions that are written. Stored bytes of earlier ones are read too.
const (
	FrameVersion    = 2
	BatchVersion    = 2
	LogVersion      = 2
	SnapshotVersion = 1
	BackupVersion   = 1
)

// ErrVersion means that bytes are in a format that this release does not know.
var ErrVersion = errors.New("a later release wrote it, so upgrade this program")

// Package replica exports and explains these errors.
var (
	ErrDamaged  = errors.New("the replica's data is damaged")
	ErrDiverged = errors.New("the replica's state differs from the others'")
	ErrForeign  = errors.New("the directory is not this replica's")
	ErrRemoved  = errors.New("the replica was removed from its cluster")
)

// StartEmpty is the cure for a directory that cannot be used any more.
const StartEmpty = "if a majority of the voters is left without it, move the directory away and open the replica again, which then fetches their state"

// ReadVersion reads the version of something stored, which must not be past the latest.
func ReadVersion(d *varint.Decoder, latest uint64) uint64 {
	version := d.Uint()
	if version == 0 {
		d.Fail(varint.ErrMalformed)
	} else if version > latest {
		d.Fail(fmt.Errorf("it has format %d: %w", version, ErrVersion))
	}
	return version
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C, which begins at zero.
func Checksum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

// IsID reports whether a number can be a replica's id. Raft keeps 0 and the two highest for itself.
func IsID(n uint64) bool { return n != raft.None && !raft.IsLocalMsgTarget(n) }

func readID(d *varint.Decoder) uint64 {
	n := d.Uint()
	if !IsID(n) {
		d.Fail(varint.ErrMalformed)
	}
	return n
}

func readNode(d *varint.Decoder) ipc.NodeID { return ipc.NodeID(d.Uint32()) }
func readUints(d *varint.Decoder) []uint64  { return varint.List(d, (*varint.Decoder).Uint) }

func appendUints[T ~uint32 | ~uint64](b []byte, list []T) []byte {
	return varint.AppendList(b, list, varint.AppendUint)
}
