//go:build !linux

package ipctest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

func newNamespaces(context.Context, *plan) (backend, error) {
	return nil, fmt.Errorf("a cluster needs Linux, not %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

var newSimulation = newNamespaces
