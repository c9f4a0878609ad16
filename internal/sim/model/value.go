package model

import (
	"encoding/binary"
	"strings"

	"github.com/go-corosync/corosync/internal/wire"
)

// A valueType is cmap's number for a type.
type valueType uint8

const (
	typeNone valueType = iota
	typeI8
	typeU8
	typeI16
	typeU16
	typeI32
	typeU32
	typeI64
	typeU64
	typeF32
	typeF64
	typeString
	typeBinary
)

var widths = map[valueType]int{
	typeI8: 1, typeU8: 1, typeI16: 2, typeU16: 2, typeI32: 4, typeU32: 4, typeI64: 8, typeU64: 8, typeF32: 4, typeF64: 8,
}

// A value is a key's type and bytes. The zero value stands for no key.
type value struct {
	typ  valueType
	data string // a string's has its NUL
}

// newValue returns a value as it is stored, if a client may set it.
func newValue(typ valueType, data string) (v value, ok bool) {
	const maxBytes = 16384
	switch {
	case len(data) > maxBytes:
		return value{}, false
	case typ == typeString:
		text := strings.TrimSuffix(data, "\x00")
		return stringValue(text), !strings.Contains(text, "\x00")
	}
	return value{typ, data}, typ == typeBinary || widths[typ] != 0 && len(data) == widths[typ]
}

func stringValue(s string) value { return value{typeString, s + "\x00"} }
func u8Value(n uint32) value     { return integerValue(typeU8, uint64(n)) }
func u32Value(n uint32) value    { return integerValue(typeU32, uint64(n)) }
func u64Value(n uint64) value    { return integerValue(typeU64, n) }

// integerValue cuts n to the type's width.
func integerValue(typ valueType, n uint64) value {
	m := make(wire.Message, widths[typ])
	switch len(m) {
	case 1:
		m[0] = byte(n)
	case 2:
		m.PutU16(0, uint16(n))
	case 4:
		m.PutU32(0, uint32(n))
	default:
		m.PutU64(0, n)
	}
	return value{typ, string(m)}
}

// integer returns the bits of a value, if it is an integer.
func (v value) integer() (n uint64, ok bool) {
	if v.typ < typeI8 || v.typ > typeU64 {
		return 0, false
	}
	switch b := []byte(v.data); len(b) {
	case 1:
		return uint64(b[0]), true
	case 2:
		return uint64(binary.NativeEndian.Uint16(b)), true
	case 4:
		return uint64(binary.NativeEndian.Uint32(b)), true
	default:
		return binary.NativeEndian.Uint64(b), true
	}
}

// number returns the integer under a key, or else the fallback.
func (d *daemon) number(key string, fallback uint32) uint32 {
	if n, ok := d.keys[key].integer(); ok {
		return uint32(n)
	}
	return fallback
}
