//go:build !linux

package lock

import (
	"errors"
	"os"
)

func bootID() (string, error) { return "", errors.ErrUnsupported }

func lockFile(*os.File) error { return errors.ErrUnsupported }

func unlockFile(*os.File) {}
