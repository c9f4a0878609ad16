// Package codec turns the values of a replica.State into CBOR and back, without loss.
package codec

import (
	"bytes"
	"fmt"
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

var (
	// A Go string can hold any bytes, and CBOR's text cannot. Times are in UTC, since nodes
	// can be in different zones.
	encoding = must(cbor.EncOptions{
		String: cbor.StringToByteString, Time: cbor.TimeRFC3339NanoUTC, OmitEmpty: cbor.OmitEmptyGoValue,
		TextMarshaler: cbor.TextMarshalerTextString,
	}.EncMode())
	decoding = must(cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, ByteStringToTime: cbor.ByteStringToTimeAllowed,
		UTF8: cbor.UTF8DecodeInvalid, TextUnmarshaler: cbor.TextUnmarshalerTextString,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive, IndefLength: cbor.IndefLengthForbidden,
		MaxNestedLevels: math.MaxUint16, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	}.DecMode())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Encode returns the bytes of a value whose type has passed [Check].
func Encode[T any](value *T) ([]byte, error) { return encoding.Marshal(value) }

// Decode reads a value that this or another release of the program has encoded. It fails if
// the type has no place for something in it that is not zero.
func Decode[T any](data []byte) (*T, error) {
	value := new(T)
	if err := decoding.Unmarshal(data, value); err != nil {
		return nil, err
	}
	again, err := Encode(value)
	if err == nil && !bytes.Equal(again, data) && Sum(again).Hash != Sum(data).Hash {
		err = fmt.Errorf("it has a field that %v lacks", reflect.TypeFor[T]())
	}
	return value, err
}

// MakeMaps makes the nil maps that are a value itself, or are in its structs.
func MakeMaps(v reflect.Value) {
	switch v.Kind() {
	case reflect.Map:
		if v.IsNil() && v.CanSet() {
			v.Set(reflect.MakeMap(v.Type()))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			MakeMaps(v.Field(i))
		}
	}
}
