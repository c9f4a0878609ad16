package cmap

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-corosync/corosync/internal/wire"
)

// The lengths of the shortest and the longest key.
const (
	MinKeyBytes = 3
	MaxKeyBytes = 255
)

// A key on the wire is its length, and then an array with its text.
const keyText, keyTextSize = 8, 256

// ErrBadKey means that a name cannot be a key, or the beginning of one. A key
// has 3 to 255 bytes: letters and digits of ASCII, and any of ". _ - / :".
var ErrBadKey = errors.New("bad key name")

func checkKey(key string) error {
	if len(key) < MinKeyBytes {
		return fmt.Errorf("%w: it has %d bytes, and needs at least %d", ErrBadKey, len(key), MinKeyBytes)
	}
	return checkPrefix(key)
}

func checkPrefix(prefix string) error {
	if len(prefix) > MaxKeyBytes {
		return fmt.Errorf("%w: it has %d bytes, and can have at most %d", ErrBadKey, len(prefix), MaxKeyBytes)
	}
	for _, c := range prefix {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("._-/:", c) {
			return fmt.Errorf("%w: %q is not a letter or digit of ASCII, nor one of . _ - / and the colon", ErrBadKey, c)
		}
	}
	return nil
}

// keyRequest returns a request that begins with a checked key or prefix.
func keyRequest(id int32, size int, key string) wire.Message {
	m := wire.NewMessage(id, size)
	m.PutU16(wire.RequestHeaderSize, uint16(len(key)))
	m.PutString(wire.RequestHeaderSize+keyText, key)
	return m
}

func decodeKey(r *wire.Reader, off int) string {
	key := r.String(off+keyText, keyTextSize)
	if len(key) > MaxKeyBytes { // it could not be sent back
		r.Reject("a key is not terminated")
		return ""
	}
	return key
}

// about names an operation on a key, for errors.
func about(verb, key string) string { return fmt.Sprintf("%s %.300q", verb, key) }
