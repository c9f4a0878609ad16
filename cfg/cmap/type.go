package cmap

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Type

// A Type is the type of a [Value].
type Type uint8

// The types, with corosync's numbers. String returns the names that corosync-cmapctl uses.
const (
	TypeInt8    Type = iota + 1 // i8
	TypeUint8                   // u8
	TypeInt16                   // i16
	TypeUint16                  // u16
	TypeInt32                   // i32
	TypeUint32                  // u32
	TypeInt64                   // i64
	TypeUint64                  // u64
	TypeFloat32                 // flt
	TypeFloat64                 // dbl
	TypeString                  // str
	TypeBinary                  // bin
)

// known reports whether t is one of the twelve types. It can be false for a stored
// value, because the daemon accepts any type number with an empty value.
func (t Type) known() bool { return t >= TypeInt8 && t <= TypeBinary }

// width returns the length of a value, or 0 if that varies or the type is not known.
func (t Type) width() int { return widths[t] }

var widths = map[Type]int{
	TypeInt8: 1, TypeUint8: 1, TypeInt16: 2, TypeUint16: 2, TypeInt32: 4, TypeUint32: 4,
	TypeInt64: 8, TypeUint64: 8, TypeFloat32: 4, TypeFloat64: 8,
}
