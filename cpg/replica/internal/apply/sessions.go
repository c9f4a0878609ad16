package apply

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

// A session remembers which batches of one run of a replica have been applied.
type session struct {
	id format.Session
	// lowest is the first batch that the sender still waits for. Those below it are
	// not applied any more.
	lowest uint64
	// answers are those of the applied batches from lowest on. The sender needs
	// them if it learns of its batch from a snapshot.
	answers []format.Answer
}

// sessions has the latest session of each replica that ever sent a command.
type sessions []*session

func (all sessions) find(replica uint64) *session {
	for _, s := range all {
		if s.id.Replica == replica {
			return s
		}
	}
	return nil
}

// admit returns the session of a batch that is to be applied, or else nil. The first
// batch of a run opens its session, and ends that of the replica's run before.
func (all *sessions) admit(b format.Batch) *session {
	s := all.find(b.Session.Replica)
	switch {
	case s == nil:
		s = &session{id: b.Session}
		*all = append(*all, s)
	case s.id.Incarnation < b.Session.Incarnation:
		*s = session{id: b.Session}
	case s.id != b.Session:
		return nil
	}
	s.lowest = max(s.lowest, b.Lowest)
	s.answers = slices.DeleteFunc(s.answers, func(a format.Answer) bool { return a.Number < s.lowest })
	if b.Number < s.lowest || slices.ContainsFunc(s.answers, func(a format.Answer) bool { return a.Number == b.Number }) {
		return nil
	}
	return s
}

// dropResults frees the results of former members, which no snapshot can reach any more.
// The numbers stay, since a copy of such a batch can still be committed.
func (all sessions) dropResults(members format.Roster) {
	for _, s := range all {
		if members.Member(s.id.Replica).Roles == 0 {
			for i := range s.answers {
				s.answers[i].Results = nil
			}
		}
	}
}

// encode returns the beginning of a snapshot file.
func (all sessions) encode() []byte {
	table := varint.AppendList(nil, all, func(b []byte, s *session) []byte {
		return varint.AppendList(varint.AppendUints(s.id.Append(b), s.lowest), s.answers, func(b []byte, a format.Answer) []byte {
			return varint.AppendList(varint.AppendUints(b, a.Number), a.Results, varint.AppendBytes)
		})
	})
	return varint.AppendBytes(varint.AppendUints(nil, format.SnapshotVersion), table)
}

func readSessions(r *bufio.Reader) (sessions, error) {
	version, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if version != format.SnapshotVersion {
		return nil, fmt.Errorf("it has format %d: %w", version, format.ErrVersion)
	}
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	table, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return nil, err
	}
	d := &varint.Decoder{Rest: table}
	all := varint.List(d, func(d *varint.Decoder) *session {
		return &session{format.ReadSession(d), d.Uint(), varint.List(d, func(d *varint.Decoder) format.Answer {
			return format.Answer{Number: d.Uint(), Results: varint.List(d, (*varint.Decoder).Bytes)}
		})}
	})
	return all, d.Err
}
