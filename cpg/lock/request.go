package lock

import (
	"time"

	"github.com/go-corosync/corosync/internal/errs"
)

const (
	// MaxNameBytes is the length of the longest name of a lock.
	MaxNameBytes = 255
	// MaxValueBytes is the length of the longest value.
	MaxValueBytes = 4096

	// MaxRequestBytes bounds the locks that one [Space] holds or waits for. Each
	// counts as its name, its value and RequestOverhead. Past it, requests fail
	// with [ipc.ErrTooLarge].
	MaxRequestBytes = 60 << 20
	// RequestOverhead is what a lock counts beyond its name and its value.
	RequestOverhead = 40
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
	return checkMode(r.Mode)
}

func checkName(name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return errs.Invalid("the lock's name has %d bytes, and must have 1 to %d", len(name), MaxNameBytes)
	}
	return nil
}

func checkMode(mode Mode) error {
	if !mode.valid() {
		return errs.Invalid("%v is not one of the six modes", mode)
	}
	return nil
}

// A request is a lock as its own member knows it. It is used once.
type request struct {
	name, value string
	mode        Mode
	try         bool
	pid         uint32
	client      client

	id      uint64
	state   requestState
	token   uint64
	want    Mode   // the mode of the conversion that it waits for, or 0
	serial  uint64 // counts its conversions in this view
	wanted  bool
	refused bool // it is a try that the table has dropped
	asked   time.Time
	echoes  int // how many must come back before a grant counts
}

func (r *request) size() int { return len(r.name) + len(r.value) + RequestOverhead }

func (r *request) claim() claim {
	c := claim{
		key: key{id: r.id}, name: r.name, value: r.value, mode: r.mode, pid: r.pid, try: r.try,
		held: r.state != waiting, lost: r.state == losing, token: r.token,
	}
	if r.want != 0 {
		c.want = r.mode.with(r.want)
	}
	return c
}

type requestState int

const (
	waiting requestState = iota
	holding
	losing // the client has been told, and may still be using the lock
	ended
)

// A client is told what happens to its request. Its methods must neither block nor
// call the machine.
type client interface {
	// decided ends the wait for the lock, with nil if it is granted.
	decided(err error)
	// converted ends a conversion, with nil if it has taken place.
	converted(err error)
	// becameWanted says that another request waits for this one.
	becameWanted()
	// lost tells a holder to stop at once, and then to unlock. Until it has, the
	// lock is granted to nobody in any view that this member is in.
	lost(why error)
}
