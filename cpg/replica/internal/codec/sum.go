package codec

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// A Summary is the same for two values that differ only in the order of their maps, or in
// fields that are zero. So a release of the program that has added a field agrees with the
// one before, until the field is set.
type Summary struct {
	// Hash is zero for a zero value, which includes an array of them.
	Hash uint64
	// Weight is roughly the bytes that the value takes.
	Weight int
}

// These are CBOR's major types.
const (
	majorBytes, majorText = 2, 3
	majorArray, majorMap  = 4, 5
	majorTag, majorSimple = 6, 7
)

// Sum summarizes well-formed CBOR that has no items of indefinite length.
func Sum(data []byte) Summary {
	s, _ := sum(data)
	return s
}

// mix is the finalizer of SplitMix64. Stored digests depend on it.
func mix(a, b uint64) uint64 {
	x := a*0x9e3779b97f4a7c15 + b + 1
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func sum(data []byte) (s Summary, rest []byte) {
	major, info := data[0]>>5, data[0]&31
	argument, rest := uint64(info), data[1:]
	if info >= 24 {
		var wide [8]byte
		size := 1 << (info - 24)
		copy(wide[8-size:], rest)
		argument, rest = binary.BigEndian.Uint64(wide[:]), rest[size:]
	}
	const simpleFalse, simpleNull = 20, 22
	switch {
	case argument == 0 && major != 1 && major != majorTag, major == majorSimple && (info == simpleFalse || info == simpleNull):
		return s, rest
	case major == majorBytes, major == majorText:
		if content := bytes.TrimRight(rest[:argument], "\x00"); len(content) > 0 {
			s = Summary{mix(argument, uint64(crc32.ChecksumIEEE(content))), 8 + int(argument)}
		}
		rest = rest[argument:]
	case major == majorTag:
		return sum(rest)
	case major == majorArray:
		for i := range argument {
			var item Summary
			if item, rest = sum(rest); item.Hash != 0 {
				s = Summary{s.Hash + mix(mix(argument, i), item.Hash), s.Weight + item.Weight}
			}
		}
	case major == majorMap:
		for ; argument > 0; argument-- {
			var key, value Summary
			field := rest[0]>>5 == majorText // A map's own strings are bytes.
			key, rest = sum(rest)
			if value, rest = sum(rest); !field || value.Hash != 0 {
				s = Summary{s.Hash + mix(key.Hash, value.Hash), s.Weight + key.Weight + value.Weight}
			}
		}
	default:
		s = Summary{mix(uint64(major), argument), 8}
	}
	return s, rest
}
