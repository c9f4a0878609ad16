//go:build !linux

package child

import (
	"errors"
	"syscall"
)

func becomeSubreaper() error { return errors.ErrUnsupported }

func dieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr { return attr }
