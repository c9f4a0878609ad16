package cmap

import "fmt"

// A Type is the type of a [Value].
type Type uint8

// The types, with corosync's numbers.
const (
	TypeInt8 Type = iota + 1
	TypeUint8
	TypeInt16
	TypeUint16
	TypeInt32
	TypeUint32
	TypeInt64
	TypeUint64
	TypeFloat32
	TypeFloat64
	TypeString
	TypeBinary
)

var types = [...]struct {
	name  string
	width int // 0 if it varies
}{
	TypeInt8: {"i8", 1}, TypeUint8: {"u8", 1},
	TypeInt16: {"i16", 2}, TypeUint16: {"u16", 2},
	TypeInt32: {"i32", 4}, TypeUint32: {"u32", 4},
	TypeInt64: {"i64", 8}, TypeUint64: {"u64", 8},
	TypeFloat32: {"flt", 4}, TypeFloat64: {"dbl", 8},
	TypeString: {"str", 0}, TypeBinary: {"bin", 0},
}

// known reports whether t is one of the twelve types. It can be false for a stored
// value, because the daemon accepts any type number with an empty value.
func (t Type) known() bool { return t >= TypeInt8 && t <= TypeBinary }

func (t Type) width() int {
	if !t.known() {
		return 0
	}
	return types[t].width
}

// String returns the name that corosync-cmapctl uses, such as "u32" or "str".
func (t Type) String() string {
	if !t.known() {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return types[t].name
}
