package lock

import (
	"strings"

	"github.com/go-corosync/corosync/internal/errs"
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -output names.go -type Mode,State,EventKind

// A Mode says which other holders a lock admits. The modes and their rules are
// those of the kernel's distributed lock manager. The zero value is not a mode.
// A mode prints and marshals as the name beside its constant.
type Mode int

const (
	// Null admits all modes. It keeps a handle that can be converted later.
	Null Mode = iota + 1 // null
	// ConcurrentRead admits all modes but Exclusive.
	ConcurrentRead // concurrent-read
	// ConcurrentWrite admits ConcurrentWrite, ConcurrentRead and Null.
	ConcurrentWrite // concurrent-write
	// Shared admits Shared, ConcurrentRead and Null. The DLM calls it protected read.
	Shared // shared
	// ProtectedWrite admits ConcurrentRead and Null.
	ProtectedWrite // protected-write
	// Exclusive admits only Null.
	Exclusive // exclusive
)

func (m Mode) check() error {
	if m < Null || m > Exclusive {
		return errs.Invalid("%v is not one of the six modes", m)
	}
	return nil
}

// MarshalText returns the mode's name, which for the zero value is empty.
func (m Mode) MarshalText() ([]byte, error) {
	if m == 0 {
		return nil, nil
	}
	return []byte(m.String()), m.check()
}

// UnmarshalText reads what [Mode.MarshalText] has returned.
func (m *Mode) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*m = 0
		return nil
	}
	return parseName(m, text, Null, Exclusive)
}

func parseName[T interface {
	~int
	String() string
}](into *T, text []byte, first, last T) error {
	var names []string
	for v := first; v <= last; v++ {
		if v.String() == string(text) {
			*into = v
			return nil
		}
		names = append(names, v.String())
	}
	return errs.Invalid("%.32q is none of %s", text, strings.Join(names, ", "))
}
