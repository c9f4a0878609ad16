package cpeer

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/ipc"
)

// A Member is a process in a group. It converts to and from cpg.Member.
type Member struct {
	Node ipc.NodeID
	PID  uint32
}

// A Reason is libcpg's cpg_reason_t.
type Reason uint32

// The reasons for which a member joins or leaves.
const (
	ReasonJoin Reason = iota + 1
	ReasonLeave
	ReasonNodeDown
	ReasonNodeUp
	ReasonProcDown
)

// A Change is a member that joined or left.
type Change struct {
	Member
	Reason Reason
}

// A Kind says what a [Record] reports.
type Kind int

// The kinds of record.
const (
	Message Kind = iota + 1
	MembersChanged
)

// A Record is one callback that libcpg made in the peer.
type Record struct {
	Kind Kind

	// For Message.
	From Member
	Size int
	Sum  uint32 // CRC-32 (IEEE) of the data

	// For MembersChanged.
	Members      []Member
	Joined, Left []Change
}

// MessageRecord returns what a peer reports when it is delivered data.
func MessageRecord(from Member, data []byte) Record {
	return Record{Kind: Message, From: from, Size: len(data), Sum: crc32.ChecksumIEEE(data)}
}

// Payload returns the message that a peer sends for a size and a seed. As far
// as the size allows, it begins with the seed in little-endian order. It writes
// only to new memory, so the race detector need not watch each byte.
//
//go:norace
func Payload(size int, seed uint32) []byte {
	data := make([]byte, size)
	x := seed
	for i := range data {
		if i < 4 {
			data[i] = byte(seed >> (8 * i))
		} else {
			x = x*1664525 + 1013904223
			data[i] = byte(x >> 24)
		}
	}
	return data
}

// parseLine splits a line from the peer into its first word and its numbers.
func parseLine(line string) (word string, numbers []uint32, err error) {
	word, rest, _ := strings.Cut(line, " ")
	for field := range strings.FieldsSeq(rest) {
		v, err := strconv.ParseUint(field, 10, 32)
		if err != nil {
			return "", nil, err
		}
		numbers = append(numbers, uint32(v))
	}
	return word, numbers, nil
}

func member(v []uint32) Member { return Member{Node: ipc.NodeID(v[0]), PID: v[1]} }

func parseRecord(word string, v []uint32) (Record, error) {
	switch {
	case word == "message" && len(v) == 4:
		return Record{Kind: Message, From: member(v), Size: int(v[2]), Sum: v[3]}, nil

	case word == "members" && len(v) >= 3 && len(v) == 3+3*int(v[0]+v[1]+v[2]):
		r := Record{Kind: MembersChanged}
		for i := range v[0] + v[1] + v[2] {
			entry := v[3+3*i:]
			change := Change{Member: member(entry), Reason: Reason(entry[2])}
			switch {
			case i < v[0]:
				r.Members = append(r.Members, change.Member)
			case i < v[0]+v[1]:
				r.Joined = append(r.Joined, change)
			default:
				r.Left = append(r.Left, change)
			}
		}
		return r, nil
	}
	return Record{}, fmt.Errorf("unknown report %q %v", word, v)
}
