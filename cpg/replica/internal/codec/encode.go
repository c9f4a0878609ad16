package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/varint"
)

// Encode appends the bytes of a value whose type has passed [Check]. It fails only if a
// type's own method does.
func Encode[T any](b []byte, value *T) ([]byte, error) {
	var e encoder
	return e.append(b, reflect.ValueOf(value).Elem()), e.err
}

type address struct {
	t reflect.Type
	p uintptr
}

type encoder struct {
	// shared numbers the pointers and maps, in the order in which they were met.
	shared map[address]uint64
	err    error
}

// append takes a value that is addressable.
func (e *encoder) append(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		return e.appendStruct(b, v)
	case v.CanFloat() && math.Float64bits(v.Float()) != 0:
		return varint.AppendUints(b, tagFloat, math.Float64bits(v.Float()))
	case v.IsZero():
		return append(b, tagZero)
	case kind == reflect.Bool:
		return append(b, tagTrue)
	case v.CanInt():
		return binary.AppendVarint(append(b, tagInt), v.Int())
	case v.CanUint():
		return varint.AppendUints(b, tagUint, v.Uint())
	case kind == reflect.String:
		return varint.AppendBytes(append(b, tagBytes), v.String())
	case kind == reflect.Pointer, kind == reflect.Map:
		return e.appendShared(b, v)
	case v.Type().Elem().Kind() == reflect.Uint8:
		return varint.AppendBytes(append(b, tagBytes), v.Bytes())
	}
	b = varint.AppendUints(b, tagList, uint64(v.Len()))
	for i := range v.Len() {
		b = e.append(b, v.Index(i))
	}
	return b
}

func (e *encoder) appendStruct(b []byte, v reflect.Value) []byte {
	l := layoutOf(v.Type())
	if l.hidden != "" {
		return e.appendHidden(b, v)
	}
	start := len(b)
	b = append(b, tagStruct)
	for _, f := range l.fields {
		named := varint.AppendBytes(b, f.Name)
		if whole := e.append(named, v.Field(f.Index[0])); whole[len(named)] != tagZero {
			b = whole
		} else {
			b = whole[:len(b)]
		}
	}
	if len(b) == start+1 {
		return append(b[:start], tagZero)
	}
	return append(b, 0) // An empty name ends the fields.
}

func (e *encoder) appendHidden(b []byte, v reflect.Value) []byte {
	if t, ok := reflect.TypeAssert[time.Time](v); ok && !t.IsZero() {
		return varint.AppendUints(binary.AppendVarint(append(b, tagTime), t.Unix()), uint64(t.Nanosecond()))
	} else if ok || v.IsZero() {
		return append(b, tagZero)
	}
	marshal, _ := methods(v.Addr())
	again := reflect.New(v.Type())
	_, unmarshal := methods(again)
	data, err := marshal()
	if err == nil {
		err = unmarshal(bytes.Clone(data))
	}
	if err != nil {
		e.err = fmt.Errorf("a %v does not survive its own methods to marshal it, so correct those: %w", v.Type(), err)
	}
	// What cannot be read back must not replace the log, and what comes back as zero is zero.
	if e.err == nil && again.Elem().IsZero() {
		return append(b, tagZero)
	}
	return varint.AppendBytes(append(b, tagBytes), data)
}

func (e *encoder) appendShared(b []byte, v reflect.Value) []byte {
	// Pointers to nothing are equal or not by chance.
	if at := (address{v.Type(), v.Pointer()}); v.Kind() == reflect.Map || v.Type().Elem().Size() > 0 {
		if number, ok := e.shared[at]; ok {
			return varint.AppendUints(b, tagShared, number)
		} else if e.shared == nil {
			e.shared = map[address]uint64{}
		}
		e.shared[at] = uint64(len(e.shared))
	}
	if v.Kind() == reflect.Pointer {
		return e.append(append(b, tagPointer), v.Elem())
	}
	type entry struct{ start, end, index int }
	var (
		entries = make([]entry, 0, v.Len())
		keys    []byte
		key     = reflect.New(v.Type().Key()).Elem()
		values  = reflect.MakeSlice(reflect.SliceOf(v.Type().Elem()), v.Len(), v.Len())
	)
	for iter := v.MapRange(); iter.Next(); {
		key.SetIterKey(iter)
		values.Index(len(entries)).SetIterValue(iter)
		start := len(keys)
		keys = e.append(keys, key)
		entries = append(entries, entry{start, len(keys), len(entries)})
	}
	slices.SortFunc(entries, func(x, y entry) int { return bytes.Compare(keys[x.start:x.end], keys[y.start:y.end]) })
	b = varint.AppendUints(b, tagMap, uint64(len(entries)))
	for _, entry := range entries {
		b = e.append(append(b, keys[entry.start:entry.end]...), values.Index(entry.index))
	}
	return b
}
