package locks

import (
	"errors"
	"fmt"
	"time"
)

// MaxName is the length of the longest name of a lock, in bytes.
const MaxName = 255

// A Request is a client's request for a lock. It is used once.
type Request struct {
	Name string
	// PID names the client in the status.
	PID uint32
	// Shared admits other shared holders, and Try refuses to wait.
	Shared, Try bool
	// Notify must neither block nor call the [Manager].
	Notify func(Notice)

	id           uint64
	asked        time.Time
	awaitingEcho bool // its place in the table awaits a second echo
	state        requestState
	token        uint64
}

// Size is what the request counts toward the limits.
func (r *Request) Size() int { return len(r.Name) + claimOverhead }

type requestState int

const (
	waiting requestState = iota
	holding
	losing // the client has been told, and may still be using the lock
	ended
)

// A Notice tells a client what has happened to its request.
type Notice struct {
	Kind NoticeKind
	// Token is set when an exclusive lock is granted.
	Token uint64
	// Err tells why a lock is denied, recalled or lost.
	Err error
}

// A NoticeKind says what has happened. A request gets each kind once at most,
// and in this order.
type NoticeKind int

const (
	// Granted means that the client holds the lock.
	Granted NoticeKind = iota + 1
	// Recalled asks a holder to finish and unlock, since this member is leaving.
	Recalled
	// Lost tells a holder to stop at once, and then to unlock. Until it has, the
	// lock is granted to nobody in any view that this member is in.
	Lost
	// Released follows an unlock, once no later request can find the lock taken.
	Released
	// Denied ends a request that has not been granted.
	Denied
)

// ErrBusy is why a try is denied if others hold the lock or wait for it.
var ErrBusy = errors.New("it is taken")

// CheckName returns why a lock cannot have a name, or nil.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName {
		return fmt.Errorf("the lock's name has %d bytes, and must have 1 to %d", len(name), MaxName)
	}
	return nil
}
