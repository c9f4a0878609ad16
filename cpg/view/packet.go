package view

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// The wire format, which docs/view-format.md specifies. Numbers are big-endian.
const (
	magic = "VIEW"

	// The header's version is that of its layout. A vote has that of the protocol.
	headerVersion, protocolVersion = 1, 2

	versionAt, kindAt, roundAt, seqAt, headerSize = 4, 5, 8, 16, 24

	supersedesAt, callSize = 0, 8
	anyRound               = 1<<64 - 1 // what a call can supersede besides one round

	heartbeatSenderAt, heartbeatHeadSize = 10, 18 // in a call, behind an empty list

	incarnationAt, lastIDAt, historyAt, rosterAt, quorateAt, protocolAt, voteSize = 0, 8, 16, 24, 32, 33, 34

	countSize, pidAt, processSize = 2, 4, 8 // of a list of processes

	totalAt, pieceHeadSize = 0, 4

	// maxPayload bounds the bytes of messages or state in one packet. A packet must
	// be a single CPG message on every transport: a member that joins between
	// two fragments misses a message that the others deliver after its join.
	maxPayload = 64 << 10
)

type packetKind uint8

const (
	callPacket  packetKind = iota + 1 // names a round
	votePacket                        // a member's answer to that
	statePacket                       // a piece of its state
	packPacket                        // whole messages
	piecePacket                       // a piece of a message that fits no pack
)

// A packet is one CPG message.
type packet struct {
	kind  packetKind
	round uint64
	seq   uint64 // counts the sender's packets in the round, from its vote at 0
	body  []byte
}

var be = binary.BigEndian

// appendHeader appends all of p but its body.
func (p packet) appendHeader(b []byte) []byte {
	b = append(append(b, magic...), headerVersion, byte(p.kind), 0, 0)
	return be.AppendUint64(be.AppendUint64(b, p.round), p.seq)
}

var errNotOurs = errors.New("it is not in the format of package view")

// parsePacket checks all that can be checked without knowing earlier packets.
func parsePacket(data []byte) (packet, error) {
	switch {
	case len(data) <= versionAt || !bytes.HasPrefix(data, []byte(magic)):
		return packet{}, errNotOurs
	case data[versionAt] != headerVersion:
		return packet{}, fmt.Errorf("it has version %d of the format, and this member knows only headers of version %d", data[versionAt], headerVersion)
	case len(data) < headerSize:
		return packet{}, fmt.Errorf("it has only %d bytes", len(data))
	}
	p := packet{packetKind(data[kindAt]), be.Uint64(data[roundAt:]), be.Uint64(data[seqAt:]), data[headerSize:]}
	if p.round == 0 || !p.wellFormed() {
		return packet{}, fmt.Errorf("it is no valid packet of kind %d", p.kind)
	}
	return p, nil
}

func (p packet) wellFormed() bool {
	switch p.kind {
	case callPacket:
		return len(p.body) >= callSize
	case votePacket:
		if len(p.body) < voteSize || p.seq != 0 {
			return false
		}
		v, complete := p.vote()
		return v.lastID < 1<<63 && (complete || p.tooOld())
	case statePacket, piecePacket:
		return len(p.body) >= pieceHeadSize
	case packPacket:
		messages, _ := measurePack(p.body)
		return messages > 0
	}
	return false
}

func (p packet) supersedes() uint64 { return be.Uint64(p.body[supersedesAt:]) }

// excludes returns the processes that a call leaves out.
func (p packet) excludes() []cpg.Member {
	list, _, _ := parseProcesses(p.body[callSize:])
	return list
}

func (p packet) piece() (total uint32, data []byte) {
	return be.Uint32(p.body[totalAt:]), p.body[pieceHeadSize:]
}

// appendPiece appends the body that carries whole from offset on, and returns
// the offset of the next piece.
func appendPiece(b, whole []byte, offset int) (_ []byte, next int) {
	next = offset + min(maxPayload, len(whole)-offset)
	return append(be.AppendUint32(b, uint32(len(whole))), whole[offset:next]...), next
}

// A vote is what a member knows before a view can be announced.
type vote struct {
	incarnation uint64
	lastID      ID
	history     uint64
	roster      uint64
	quorate     bool
	listed      []cpg.Member // the group, as the voter's daemon lists it
	excluded    []cpg.Member // those of them that the voter leaves out
}

func (v vote) append(b []byte) []byte {
	b = be.AppendUint64(be.AppendUint64(be.AppendUint64(b, v.incarnation), uint64(v.lastID)), v.history)
	var quorate byte
	if v.quorate {
		quorate = 1
	}
	b = append(be.AppendUint64(b, v.roster), quorate, protocolVersion)
	return appendProcesses(appendProcesses(b, v.listed), v.excluded)
}

// tooOld reports whether a vote is from a release that this one shares no view with.
func (p packet) tooOld() bool { return p.body[protocolAt] < protocolVersion }

// vote also reports whether both lists are there.
func (p packet) vote() (v vote, complete bool) {
	b := p.body
	v = vote{
		incarnation: be.Uint64(b[incarnationAt:]),
		lastID:      ID(be.Uint64(b[lastIDAt:])),
		history:     be.Uint64(b[historyAt:]),
		roster:      be.Uint64(b[rosterAt:]),
		quorate:     b[quorateAt] == 1,
	}
	v.listed, b, _ = parseProcesses(b[voteSize:])
	v.excluded, _, complete = parseProcesses(b)
	return v, complete
}

func appendProcesses(b []byte, list []cpg.Member) []byte {
	b = be.AppendUint16(b, uint16(len(list)))
	for _, p := range list {
		b = be.AppendUint32(be.AppendUint32(b, uint32(p.Node)), p.PID)
	}
	return b
}

// parseProcesses takes a list of processes off the front of b.
func parseProcesses(b []byte) (list []cpg.Member, rest []byte, ok bool) {
	if len(b) < countSize || len(b)-countSize < processSize*int(be.Uint16(b)) {
		return nil, nil, false
	}
	rest = b[countSize:]
	for range be.Uint16(b) {
		list = append(list, cpg.Member{Node: ipc.NodeID(be.Uint32(rest)), PID: be.Uint32(rest[pidAt:])})
		rest = rest[processSize:]
	}
	return list, rest, true
}

// roster is a digest of a ring and the processes that take part in a round.
func roster(ring ipc.RingID, members []cpg.Member) uint64 {
	b := be.AppendUint64(be.AppendUint32(nil, uint32(ring.Node)), ring.Seq)
	for _, m := range members {
		b = be.AppendUint32(be.AppendUint32(b, uint32(m.Node)), m.PID)
	}
	h := fnv.New64a()
	h.Write(b)
	return h.Sum64()
}

// maxPrefix is the most that a pack has before a message.
const maxPrefix = 3

// unpack takes the first message off the body of a pack.
func unpack(body []byte) (message, rest []byte, ok bool) {
	d := varint.Decoder{Rest: body}
	message = d.Bytes()
	return message, d.Rest, d.Err == nil
}

// measurePack returns the number and the total length of a pack's messages, or
// zeros if it is malformed.
func measurePack(body []byte) (messages, bytes int) {
	d := varint.Decoder{Rest: body}
	for ; len(d.Rest) > 0; messages++ {
		bytes += len(d.Bytes())
	}
	if d.Err != nil {
		return 0, 0
	}
	return messages, bytes
}
