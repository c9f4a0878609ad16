package lock

import (
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/internal/errs"
)

const (
	// MaxNameBytes is the length of the longest name of a lock.
	MaxNameBytes = 255
	// MaxValueBytes is the length of the longest value.
	MaxValueBytes = 4096
	// MaxBlockBytes is the length of the longest value block. See [Held.SetValue].
	MaxBlockBytes = 256

	// MaxRequestBytes bounds the locks that one [Space] holds or waits for. Each
	// counts as its name, its value and RequestOverhead. Past it, requests fail
	// with [ipc.ErrTooLarge].
	MaxRequestBytes = core.MaxRequestBytes
	// RequestOverhead is what a lock counts beyond its name and its value.
	RequestOverhead = core.RequestOverhead
)

// A Request describes a lock for [Space.Enqueue].
type Request struct {
	// Name has 1 to [MaxNameBytes] bytes.
	Name string
	Mode Mode
	// Try refuses to wait for other holders, as [Space.TryLock] does.
	Try bool
	// Value is what [Space.Observe] shows while the lock is held as Exclusive. It is
	// copied, and has at most [MaxValueBytes].
	Value []byte
	// PID names the process that the lock is for, and is only shown in [Space.Claims].
	// It has no default. [Space.Lock] sets it to this process's id.
	PID uint32
}

func (r *Request) check() error {
	if len(r.Value) > MaxValueBytes {
		return errs.Invalid("the value has %d bytes, and may have at most %d", len(r.Value), MaxValueBytes)
	}
	if err := checkName(r.Name); err != nil {
		return err
	}
	return r.Mode.check()
}

func checkName(name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return errs.Invalid("the lock's name has %d bytes, and must have 1 to %d", len(name), MaxNameBytes)
	}
	return nil
}
