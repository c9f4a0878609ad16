package cmap

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// MaxValueBytes is the length of the longest string or binary value.
const MaxValueBytes = 16384

// ErrWrongType means that a value is not of the type that was asked for.
var ErrWrongType = errors.New("wrong type")

// Native lists the Go types that correspond to the twelve of [Type].
type Native interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64 | string | []byte
}

// A Value is an immutable value of any [Type]. Values can be compared with ==.
// The zero Value stands for none, and has the type 0.
type Value struct {
	typ  Type
	data string // in host byte order, and without a string's NUL
}

// An Entry is a key and its value.
type Entry struct {
	Key   string
	Value Value
}

func typeOf[T Native]() Type {
	switch any(*new(T)).(type) {
	case int8:
		return TypeInt8
	case uint8:
		return TypeUint8
	case int16:
		return TypeInt16
	case uint16:
		return TypeUint16
	case int32:
		return TypeInt32
	case uint32:
		return TypeUint32
	case int64:
		return TypeInt64
	case uint64:
		return TypeUint64
	case float32:
		return TypeFloat32
	case float64:
		return TypeFloat64
	case string:
		return TypeString
	}
	return TypeBinary
}

// ValueOf returns x as a Value of the type that corresponds to T.
func ValueOf[T Native](x T) Value {
	if s, ok := any(x).(string); ok {
		return Value{TypeString, s}
	}
	data, _ := binary.Append(nil, binary.NativeEndian, x) // which takes all the others
	return Value{typeOf[T](), string(data)}
}

// As returns v as a T. Nothing is converted: unless T corresponds to the type
// of v, the error wraps [ErrWrongType].
func As[T Native](v Value) (x T, err error) {
	if want := typeOf[T](); v.typ != want {
		return x, fmt.Errorf("%w: the value is %v, not %v", ErrWrongType, v.typ, want)
	}
	switch p := any(&x).(type) {
	case *string:
		*p = v.data
	case *[]byte:
		*p = []byte(v.data)
	default:
		_, err = binary.Decode([]byte(v.data), binary.NativeEndian, p)
	}
	return x, err
}

// Type returns the value's type.
func (v Value) Type() Type { return v.typ }

// String returns a number in decimal, a string as it is, and binary data in
// hexadecimal.
func (v Value) String() string {
	switch v.typ {
	case TypeInt8:
		return format[int8](v)
	case TypeUint8:
		return format[uint8](v)
	case TypeInt16:
		return format[int16](v)
	case TypeUint16:
		return format[uint16](v)
	case TypeInt32:
		return format[int32](v)
	case TypeUint32:
		return format[uint32](v)
	case TypeInt64:
		return format[int64](v)
	case TypeUint64:
		return format[uint64](v)
	case TypeFloat32:
		return format[float32](v)
	case TypeFloat64:
		return format[float64](v)
	case TypeString:
		return v.data
	}
	return hex.EncodeToString([]byte(v.data))
}

func format[T Native](v Value) string { return fmt.Sprint(orZero[T](v)) }

// orZero returns v as a T, or zero if it is none.
func orZero[T Native](v Value) T {
	x, _ := As[T](v)
	return x
}

// encode returns the bytes to send.
func (v Value) encode() (string, error) {
	switch {
	case !v.typ.known():
		return "", fmt.Errorf("%w: a value of %v cannot be stored; make one with ValueOf", ErrWrongType, v.typ)
	case len(v.data) > MaxValueBytes:
		return "", fmt.Errorf("%w: the value has %d bytes, and corosync takes %d", ipc.ErrTooLarge, len(v.data), MaxValueBytes)
	case v.typ == TypeString && strings.Contains(v.data, "\x00"):
		return "", errors.New("a string cannot contain a NUL; store it as []byte")
	}
	return v.data, nil
}

// decodeValue reads the value of n bytes at off.
func decodeValue(r *wire.Reader, typ Type, n uint64, off int) Value {
	size := r.Count(n, off, 1)
	switch width := typ.width(); {
	case typ == TypeString:
		return Value{typ, r.String(off, size)}
	case width != 0 && size != width:
		r.Reject(fmt.Sprintf("a value of type %v has %d bytes", typ, n))
		return Value{}
	}
	return Value{typ, string(r.Bytes(off, size))}
}
