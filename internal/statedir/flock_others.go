//go:build !linux

package statedir

import (
	"errors"
	"os"
)

func tryLock(*os.File) (locked bool, _ error) { return false, errors.ErrUnsupported }

func unlock(*os.File) error { return nil }
