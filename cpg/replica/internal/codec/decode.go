package codec

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/varint"
)

// Decode reads a value that this or another release of the program has encoded. It fails if
// the type has no place for a part of that.
func Decode[T any](data []byte) (*T, error) {
	d, value := &decoder{Decoder: varint.Decoder{Rest: data}}, new(T)
	if d.read(reflect.ValueOf(value).Elem()); len(d.Rest) > 0 {
		d.Fail(varint.ErrMalformed)
	}
	return value, d.Err
}

type decoder struct {
	varint.Decoder
	shared []reflect.Value
}

func (d *decoder) int() int64 {
	n := d.Uint()
	return int64(n>>1) ^ -int64(n&1)
}

// read fills a value that is zero.
func (d *decoder) read(v reflect.Value) {
	if tag := d.Uint(); tag != tagZero && !d.fill(v, tag) {
		d.Fail(fmt.Errorf("it has a value that is no %v", v.Type()))
	}
}

// fill reports whether what follows a tag fits the value.
func (d *decoder) fill(v reflect.Value, tag uint64) bool {
	switch t, kind := v.Type(), v.Kind(); {
	case tag == tagTrue && kind == reflect.Bool:
		v.SetBool(true)
	case tag == tagInt && v.CanInt():
		n := d.int()
		v.SetInt(n)
		return v.Int() == n
	case tag == tagUint && v.CanUint():
		n := d.Uint()
		v.SetUint(n)
		return v.Uint() == n
	case tag == tagFloat && v.CanFloat():
		f := math.Float64frombits(d.Uint())
		v.SetFloat(f)
		return v.Float() == f || math.IsNaN(f)
	case tag == tagTime && t == timeType:
		v.Set(reflect.ValueOf(time.Unix(d.int(), d.Int64()).UTC()))
	case tag == tagBytes:
		return d.fillBytes(v, d.Bytes())
	case tag == tagList && (kind == reflect.Slice || kind == reflect.Array):
		n := d.Count(1)
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for i := range min(n, v.Len()) {
			d.read(v.Index(i))
		}
		return n == v.Len()
	case tag == tagMap && kind == reflect.Map:
		d.fillMap(v)
	case tag == tagStruct && kind == reflect.Struct && layoutOf(t).hidden == "":
		d.fillStruct(v)
	case tag == tagPointer && kind == reflect.Pointer:
		pointer := reflect.New(t.Elem())
		if v.Set(pointer); t.Elem().Size() > 0 {
			d.shared = append(d.shared, pointer)
		}
		d.read(v.Elem())
	case tag == tagShared:
		n := d.Uint()
		if n >= uint64(len(d.shared)) || !d.shared[n].Type().AssignableTo(t) {
			return false
		}
		v.Set(d.shared[n])
	default:
		return false
	}
	return true
}

func (d *decoder) fillBytes(v reflect.Value, data []byte) bool {
	switch t, kind := v.Type(), v.Kind(); {
	case kind == reflect.String:
		v.SetString(string(data))
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		v.SetBytes(append([]byte{}, data...))
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return copy(v.Bytes(), data) == v.Len() && len(data) == v.Len()
	case kind == reflect.Struct && layoutOf(t).hidden != "":
		_, unmarshal := methods(v.Addr())
		if err := unmarshal(bytes.Clone(data)); err != nil {
			d.Fail(fmt.Errorf("unmarshal a %v: %w", t, err))
		}
	default:
		return false
	}
	return true
}

func (d *decoder) fillMap(v reflect.Value) {
	n := d.Count(2)
	m, key, value := reflect.MakeMapWithSize(v.Type(), n), reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	v.Set(m)
	for d.shared = append(d.shared, m); n > 0 && d.Err == nil; n-- {
		key.SetZero()
		value.SetZero()
		d.read(key)
		d.read(value)
		m.SetMapIndex(key, value)
	}
}

func (d *decoder) fillStruct(v reflect.Value) {
	fields := layoutOf(v.Type()).fields
	for name := d.Bytes(); len(name) > 0; name = d.Bytes() {
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return f.Name == string(name) })
		if i < 0 {
			d.Fail(fmt.Errorf("it has a field %q, which %v lacks", name, v.Type()))
			return
		}
		d.read(v.Field(fields[i].Index[0]))
		fields = fields[i+1:]
	}
}
