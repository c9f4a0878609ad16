package upgrade

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// This file reads version 1 of package view and of the lock service. It follows
// docs/view-format.md, and shares no code with those packages.

var be = binary.BigEndian

// A packet is a packet of package view.
type packet []byte

const callKind, voteKind, stateKind, packKind = 1, 2, 3, 4

const roundAt, seqAt, bodyAt, rosterAt, quorateAt, highestVersionAt = 8, 16, 24, 48, 56, 57

func (p packet) kind() byte    { return p[5] }
func (p packet) round() uint64 { return be.Uint64(p[roundAt:]) }
func (p packet) seq() uint64   { return be.Uint64(p[seqAt:]) }

// check fails the test unless version 1 accepts the packet.
func (p packet) check(t *testing.T) {
	require.True(t, len(p) > bodyAt && bytes.HasPrefix(p, []byte("VIEW\x01")) && p.round() != 0, "the header of %x", p)
	shortest, known := map[byte]int{callKind: 8, voteKind: 34, stateKind: 4, packKind: 1}[p.kind()]
	require.True(t, known && len(p) >= bodyAt+shortest, "the body of %x", p)
}

// messages returns the lock service's messages in a pack. It leaves out each echo, which
// is sent only if the machine is slow.
func (p packet) messages(t *testing.T) (list [][]byte) {
	for f := (fields{t, p[bodyAt:]}); len(f.rest) > 0; {
		if m := f.bytes(); !bytes.HasPrefix(m, []byte{1, echoOp}) {
			list = append(list, m)
		}
	}
	return list
}

// fields reads the lock service's fields one after the other.
type fields struct {
	t    *testing.T
	rest []byte
}

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(f.rest)
	require.Positive(f.t, size, "a number is cut short")
	f.rest = f.rest[size:]
	return n
}

func (f *fields) bytes() []byte {
	n := f.number()
	require.LessOrEqual(f.t, n, uint64(len(f.rest)), "a name or message is cut short")
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

// list reads a list whose entries have a number of fields, and keeps the first of each.
func (f *fields) list(width int) (firsts []uint64) {
	for range f.number() {
		firsts = append(firsts, f.number())
		for range width - 1 {
			f.number()
		}
	}
	return firsts
}

const acquireOp, releaseOp, fencedOp, echoOp = 1, 2, 3, 4

const sharedFlag, heldFlag = 1, 4

// A claim has the ring sequence of its token in place of the token.
type claim struct {
	Name                          string
	Flags, PID, Ticket, TokenRing uint64
}

const tokenRingShift = 44

// A state has the fields that are the same in each run of a transcript.
type state struct {
	Flags, StampNode, StampRing, TokenRing uint64
	Configured, Suspects, Fencing          []uint64
	Claims                                 []claim
}

// A reader reads the states and messages of one member.
type reader struct {
	t      *testing.T
	claims map[uint64]claim // by id
	// withPIDs is false if the claims have the member's own pid, which differs from run to run.
	withPIDs bool
	// firstToken is what the last state asks its view's tokens to count up from.
	firstToken uint64
}

func newReader(t *testing.T, withPIDs bool) *reader {
	return &reader{t: t, claims: map[uint64]claim{}, withPIDs: withPIDs}
}

func (r *reader) claim(f *fields) claim {
	id := f.number()
	c := claim{Flags: f.number(), PID: f.number(), Ticket: f.number(), TokenRing: f.number() >> tokenRingShift, Name: string(f.bytes())}
	if !r.withPIDs {
		c.PID = 0
	}
	r.claims[id] = c
	return c
}

// state reads a state that fits one packet. The cluster must still be in the ring of that
// sequence in which it has started.
func (r *reader) state(p packet, ring uint64) state {
	f := &fields{r.t, p[bodyAt+4:]}
	require.Len(r.t, f.rest, int(be.Uint32(p[bodyAt:])), "the state's total")
	require.EqualValues(r.t, 1, f.number(), "the state's version")
	require.Positive(r.t, f.number(), "the state's highest version")
	token, clock := f.number(), time.UnixMicro(int64(f.number()))
	since := max(clock.Sub(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)), 0)
	r.firstToken = max(token, ring<<tokenRingShift+uint64(since/time.Second<<14+since%time.Second<<14/time.Second))

	s := state{TokenRing: token >> tokenRingShift, Flags: f.number(), StampNode: f.number(), StampRing: f.number()}
	f.number() // the stamp's view id, which rises with each round that is repeated
	s.Configured, s.Suspects, s.Fencing = f.list(1), f.list(3), f.list(2)
	for range f.number() {
		s.Claims = append(s.Claims, r.claim(f))
	}
	slices.SortFunc(s.Claims, func(a, b claim) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.PID, b.PID)) })
	return s
}

// message describes a message, without the ids that differ from run to run.
func (r *reader) message(data []byte) string {
	f := &fields{r.t, data}
	require.EqualValues(r.t, 1, f.number(), "the version of the message %x", data)
	switch f.number() {
	case acquireOp:
		return fmt.Sprintf("acquire %+v", r.claim(f))
	case releaseOp:
		c := r.claims[f.number()]
		return fmt.Sprintf("release %q of %d", c.Name, c.PID)
	case fencedOp:
		return fmt.Sprintf("fenced %d, with a view id: %t", f.number(), f.number() != 0)
	}
	require.Fail(r.t, "version 1 has no such message", "%x", data)
	return ""
}
