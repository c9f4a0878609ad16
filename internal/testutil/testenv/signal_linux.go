package testenv

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// ignoredSignals asks the kernel, because signal.Ignored does not know whether
// the job-control signals were ignored when the process started.
func ignoredSignals() (ignored []os.Signal) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		panic(err)
	}
	_, rest, _ := strings.Cut(string(status), "\nSigIgn:\t")
	field, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseUint(field, 16, 64)
	if err != nil {
		panic(err)
	}
	for bit := range 64 {
		if mask&(1<<bit) != 0 {
			ignored = append(ignored, syscall.Signal(bit+1))
		}
	}
	return ignored
}
