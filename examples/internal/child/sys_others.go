//go:build !linux

package child

import (
	"errors"
	"os"
	"syscall"
	"time"
)

func becomeSubreaper() error { return errors.ErrUnsupported }

// BootTime only lets programs compile.
func BootTime() time.Duration { return 0 }

func dieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr { return attr }

// NewSharedTime only lets programs compile.
func NewSharedTime() (*SharedTime, error) { return nil, errors.ErrUnsupported }

// OpenSharedTime only lets programs compile.
func OpenSharedTime(*os.File) (*SharedTime, error) { return nil, errors.ErrUnsupported }

// NewAlarm only lets programs compile.
func NewAlarm(period time.Duration) (*Alarm, error) {
	return &Alarm{id: -1, period: period}, errors.ErrUnsupported
}

// Set only lets programs compile.
func (*Alarm) Set(time.Duration) {}
