package quorum

import (
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

type noticeKind int

const (
	otherNotice   noticeKind = iota // of a later corosync
	listNotice                      // a new ring
	verdictNotice                   // a ring's status
)

// A notice is an event from the daemon. Its lists are sorted.
type notice struct {
	kind    noticeKind
	status  Status
	ring    ipc.RingID
	members []ipc.NodeID
	left    []ipc.NodeID
}

const (
	quorateAt = 24 // in both verdicts

	verdict0Event   = 3
	verdict0Seq     = 32
	verdict0Count   = 40
	verdict0Members = 44

	verdict1Event   = 6
	verdict1Node    = 32
	verdict1Seq     = 40
	verdict1Count   = 48
	verdict1Members = 52

	listEvent       = 7
	listNode        = 24
	listSeq         = 32
	listMemberCount = 40
	listJoinedCount = 48
	listLeftCount   = 56
	listNodes       = 60 // the members, the joined and the left, with no gaps
)

func decodeNotice(msg []byte) (notice, error) {
	r := wire.NewReader(msg)
	var n notice
	switch r.ID() {
	case verdict0Event:
		n = notice{kind: verdictNotice, status: decodeStatus(&r), ring: ipc.RingID{Seq: r.U64(verdict0Seq)}}
		n.members = decodeNodes(&r, verdict0Count, verdict0Members)
	case verdict1Event:
		n = notice{kind: verdictNotice, status: decodeStatus(&r), ring: decodeRing(&r, verdict1Node, verdict1Seq)}
		n.members = decodeNodes(&r, verdict1Count, verdict1Members)
	case listEvent:
		n = notice{kind: listNotice, ring: decodeRing(&r, listNode, listSeq)}
		n.members = decodeNodes(&r, listMemberCount, listNodes)
		// Who has joined follows from the members and from who has left.
		skipped := r.Count(uint64(r.U32(listMemberCount))+uint64(r.U32(listJoinedCount)), listNodes, 4)
		n.left = decodeNodes(&r, listLeftCount, listNodes+4*skipped)
	}
	return n, r.Err()
}

func decodeStatus(r *wire.Reader) Status {
	if r.U32(quorateAt) != 0 {
		return Quorate
	}
	return Inquorate
}

func decodeRing(r *wire.Reader, nodeAt, seqAt int) ipc.RingID {
	return ipc.RingID{Node: ipc.NodeID(r.U32(nodeAt)), Seq: r.U64(seqAt)}
}

func decodeNodes(r *wire.Reader, countAt, at int) []ipc.NodeID {
	return union(wire.U32s[ipc.NodeID](r, r.U32(countAt), at))
}
