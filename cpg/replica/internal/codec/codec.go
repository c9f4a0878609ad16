// Package codec turns the values of a replica.State into bytes and back.
//
// A replica that has read a snapshot must go on exactly as one that has not, and replicas
// compare the bytes. So, unlike gob, JSON and CBOR libraries, it keeps nil apart from empty
// and shared pointers shared, and equal values have equal bytes. Fields that are zero are left
// out, so a release of the program that adds one agrees with the one before until it is set.
package codec

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"
)

// Each value begins with one of these tags. docs/replica-format.md says what follows.
const (
	tagZero = iota
	tagTrue
	tagInt
	tagUint
	tagFloat
	tagBytes
	tagTime
	tagList
	tagMap
	tagStruct
	tagPointer
	tagShared
)

var timeType = reflect.TypeFor[time.Time]()

// A layout says how a struct is encoded.
type layout struct {
	// fields are sorted by name.
	fields []reflect.StructField
	// hidden is a field that is not exported. The struct must marshal itself then.
	hidden string
}

var layouts sync.Map // from reflect.Type to layout

func layoutOf(t reflect.Type) layout {
	if cached, ok := layouts.Load(t); ok {
		return cached.(layout)
	}
	var l layout
	for f := range t.Fields() {
		if f.IsExported() || f.Anonymous && f.Type.Kind() == reflect.Struct && layoutOf(f.Type).hidden == "" {
			l.fields = append(l.fields, f)
		} else if f.Name != "_" {
			l.hidden = f.Name
		}
	}
	slices.SortFunc(l.fields, func(a, b reflect.StructField) int { return cmp.Compare(a.Name, b.Name) })
	layouts.Store(t, l)
	return l
}

type binaryCodec interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

type gobCodec interface {
	GobEncode() ([]byte, error)
	GobDecode([]byte) error
}

type textCodec interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

// methods returns those by which the value behind a pointer marshals itself, or nil.
func methods(pointer reflect.Value) (marshal func() ([]byte, error), unmarshal func([]byte) error) {
	switch v := pointer.Interface().(type) {
	case binaryCodec:
		return v.MarshalBinary, v.UnmarshalBinary
	case gobCodec: // The text of a big.Float lacks its precision.
		return v.GobEncode, v.GobDecode
	case textCodec:
		return v.MarshalText, v.UnmarshalText
	}
	return nil, nil
}

func marshals(t reflect.Type) bool {
	marshal, _ := methods(reflect.New(t))
	return marshal != nil
}

// Check returns an error that names the part of a type which cannot be encoded, if there is one.
func Check(t reflect.Type) error { return check(t, t.String(), false, map[reflect.Type]bool{}) }

func check(t reflect.Type, path string, key bool, seen map[reflect.Type]bool) error {
	if key && (t.Kind() == reflect.Pointer || t == timeType) {
		return fmt.Errorf("%s is of type %v, for which == does not compare the content; use a number or a string", path, t)
	}
	if !key && seen[t] {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("%s is of type %v, which cannot be stored; use plain data, such as a string for an error", path, t)
	case reflect.Pointer:
		return check(t.Elem(), path, key, seen)
	case reflect.Slice, reflect.Array:
		return check(t.Elem(), path+"[]", key, seen)
	case reflect.Map:
		return cmp.Or(check(t.Key(), "a key of "+path, true, seen), check(t.Elem(), path+"[]", key, seen))
	case reflect.Struct:
		l := layoutOf(t)
		// A struct gets methods from an embedded field too, and they then write only that.
		inherits := slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
			return f.Anonymous && (marshals(f.Type) || f.Type.Kind() == reflect.Pointer && marshals(f.Type.Elem()))
		})
		if l.hidden != "" && (inherits || !marshals(t)) {
			return fmt.Errorf("%s.%s is not exported, and would not be stored; begin its name with a capital", path, l.hidden)
		}
		for i := 0; i < len(l.fields) && l.hidden == ""; i++ {
			if err := check(l.fields[i].Type, path+"."+l.fields[i].Name, key, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// EachMap visits the maps that are a value itself, or fields of its structs.
func EachMap(v reflect.Value, visit func(reflect.Value)) {
	switch v.Kind() {
	case reflect.Map:
		visit(v)
	case reflect.Struct:
		if l := layoutOf(v.Type()); l.hidden == "" {
			for _, f := range l.fields {
				EachMap(v.Field(f.Index[0]), visit)
			}
		}
	}
}
