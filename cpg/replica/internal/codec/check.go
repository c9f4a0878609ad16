package codec

import (
	"cmp"
	stdencoding "encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// Check returns an error if a value of the type could come back different from how it was
// encoded. Encoders pass over such parts in silence.
func Check(t reflect.Type) error { return check(t, t.String(), map[reflect.Type]bool{}) }

func check(t reflect.Type, path string, seen map[reflect.Type]bool) error {
	if seen[t] {
		return nil
	}
	seen[t] = true
	if marshals(t) {
		// A struct gets these methods from an embedded field too, and they then write only that.
		if t.Kind() == reflect.Struct && t.NumField() > 1 {
			for f := range t.Fields() {
				if f.Anonymous && (marshals(f.Type) || f.Type.Kind() == reflect.Pointer && marshals(f.Type.Elem())) {
					return fmt.Errorf("%s embeds %v, whose methods would encode it without its other fields; give that field a name", path, f.Type)
				}
			}
		}
		return nil
	}
	switch t.Kind() {
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.UnsafePointer, reflect.Uintptr, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("%s is of type %v, which cannot be stored; use plain data, such as a string for an error", path, t)
	case reflect.Pointer:
		if kind := t.Elem().Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
			return fmt.Errorf("%s is of type %v, whose two kinds of nil cannot be told apart; leave out the pointer", path, t)
		}
		return check(t.Elem(), path, seen)
	case reflect.Slice, reflect.Array:
		return check(t.Elem(), path+"[]", seen)
	case reflect.Map:
		if t.Key().Kind() == reflect.Pointer {
			return fmt.Errorf("%s has pointers as keys, which mean nothing on another node", path)
		}
		return cmp.Or(check(t.Key(), "a key of "+path, seen), check(t.Elem(), path+"[]", seen))
	case reflect.Struct:
		return checkFields(t, path, seen, map[string]bool{})
	}
	return nil
}

// checkFields also takes those of embedded structs, which share the names of the outer one.
func checkFields(t reflect.Type, path string, seen map[reflect.Type]bool, names map[string]bool) error {
	for f := range t.Fields() {
		name, _, _ := strings.Cut(cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")), ",")
		flattened := f.Anonymous && name == "" && !marshals(f.Type)
		name, path := cmp.Or(name, f.Name), path+"."+f.Name
		var err error
		switch {
		case flattened && f.Type.Kind() == reflect.Struct:
			err = checkFields(f.Type, path, seen, names)
		case f.Name == "_":
		case flattened && f.Type.Kind() == reflect.Pointer, f.Anonymous && f.Type.Kind() == reflect.Struct && marshals(f.Type):
			err = fmt.Errorf("%s is embedded, and would not be stored as it is; give the field a name", path)
		case !f.IsExported():
			err = fmt.Errorf("%s is not exported, and would not be stored; begin its name with a capital", path)
		case name == "-":
			err = fmt.Errorf(`%s has the tag "-", and would not be stored; remove that, or add a tag such as cbor:%q`, path, f.Name)
		case names[name]:
			err = fmt.Errorf("%s has the name of another field, and would not be stored; rename one", path)
		default:
			names[name], err = true, check(f.Type, path, seen)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// marshals reports whether a type encodes and decodes itself, as time.Time and netip.Addr do.
func marshals(t reflect.Type) bool {
	return slices.ContainsFunc([][2]reflect.Type{
		{reflect.TypeFor[cbor.Marshaler](), reflect.TypeFor[cbor.Unmarshaler]()},
		{reflect.TypeFor[stdencoding.BinaryMarshaler](), reflect.TypeFor[stdencoding.BinaryUnmarshaler]()},
		{reflect.TypeFor[stdencoding.TextMarshaler](), reflect.TypeFor[stdencoding.TextUnmarshaler]()},
	}, func(pair [2]reflect.Type) bool {
		return reflect.PointerTo(t).Implements(pair[0]) && reflect.PointerTo(t).Implements(pair[1])
	})
}
