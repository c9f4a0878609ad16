//go:build !linux

package fence

import (
	"errors"

	"github.com/go-corosync/corosync/cpg/lock"
)

func newProcessGuard() (lock.Guard, error)   { return nil, errors.ErrUnsupported }
func newWatchdog(string) (lock.Guard, error) { return nil, errors.ErrUnsupported }
