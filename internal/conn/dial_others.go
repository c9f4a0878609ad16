//go:build !linux

package conn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

var errPlatform = fmt.Errorf("%w: corosync's IPC is implemented for Linux, not for %s", errors.ErrUnsupported, runtime.GOOS)

// Dial fails on this system.
func Dial(context.Context, string, Options) (*Conn, error) { return nil, errPlatform }

// Ping fails on this system.
func Ping(context.Context, string, Options) error { return errPlatform }

func yield() {}
