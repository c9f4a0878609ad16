package fence

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
)

// A processGuard is a POSIX timer, which exists only while it is armed.
type processGuard struct {
	id    int32
	armed bool
}

func newProcessGuard() (*processGuard, error) {
	if os.Getpid() == 1 {
		return nil, fmt.Errorf("%w: pid 1 ignores the signal, so start it under an init, as with docker run --init", errors.ErrUnsupported)
	}
	g := new(processGuard)
	if err := g.Arm(time.Now().Add(24 * time.Hour)); err != nil {
		return nil, err
	}
	return g, g.Disarm()
}

func (g *processGuard) Arm(deadline time.Time) error {
	if !g.armed {
		// This is struct sigevent, whose notify of 0 is SIGEV_SIGNAL.
		event := struct {
			value          uintptr
			signal, notify int32
			_              [56]byte
		}{signal: int32(unix.SIGKILL)}
		if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&g.id))); errno != 0 {
			return os.NewSyscallError("timer_create", errno)
		}
		g.armed = true
	}
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(max(clock.Moment(deadline).Nanoseconds(), 1))} // Zero would disarm it.
	if _, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(g.id), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		return os.NewSyscallError("timer_settime", errno)
	}
	return nil
}

func (g *processGuard) Disarm() error {
	if !g.armed {
		return nil
	}
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(g.id), 0, 0); errno != 0 {
		return os.NewSyscallError("timer_delete", errno)
	}
	g.armed = false
	return nil
}

// Delay allows for a busy machine. An idle one takes some 10 ms.
func (*processGuard) Delay() time.Duration { return 200 * time.Millisecond }
