package apply

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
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
	table := format.AppendList(nil, all, func(b []byte, s *session) []byte {
		return format.AppendList(format.AppendUints(s.id.Append(b), s.lowest), s.answers, func(b []byte, a format.Answer) []byte {
			return format.AppendList(format.AppendUints(b, a.Number), a.Results, format.AppendBytes)
		})
	})
	return format.AppendBytes(format.AppendUints(nil, format.Version), table)
}

func readSessions(r *bufio.Reader) (sessions, error) {
	version, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	if version != format.Version {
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
	d := &format.Decoder{Rest: table}
	all := format.List(d, func(d *format.Decoder) *session {
		return &session{d.Session(), d.Uint(), format.List(d, func(d *format.Decoder) format.Answer {
			return format.Answer{Number: d.Uint(), Results: format.List(d, (*format.Decoder).Bytes)}
		})}
	})
	return all, d.Err
}
