//go:build !linux

package testenv

import "os"

// ignoredSignals returns none, because the tests that send signals need Linux.
func ignoredSignals() []os.Signal { return nil }
