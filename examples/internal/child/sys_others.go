//go:build !linux

package child

import (
	"errors"
	"syscall"
	"time"
)

func becomeSubreaper() error { return errors.ErrUnsupported }

// BootTime only lets programs compile.
func BootTime() time.Duration { return 0 }

func dieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr { return attr }
