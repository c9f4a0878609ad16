package testenv

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// status returns a field of /proc/PID/status with all that follows it, or "" if the process is gone.
func status(pid int, field string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	return strings.TrimSpace(rest)
}

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	state := status(pid, "State")
	return state != "" && state[0] != 'Z'
}

// Stopped reports whether a signal has stopped all threads of a process, which can go on for a while after it.
func Stopped(pid int) bool {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return err == nil && !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
		id, _ := strconv.Atoi(thread.Name())
		return !strings.HasPrefix(status(id, "State"), "T")
	})
}

// MemoryBytes returns a size from a process's status, such as VmRSS.
func MemoryBytes(tb testing.TB, pid int, field string) int {
	var kib int
	_, err := fmt.Sscan(status(pid, field), &kib)
	require.NoError(tb, err, "%s of process %d", field, pid)
	return kib << 10
}

// Descriptors counts the files that this process has open.
func Descriptors(tb testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(tb, err)
	return len(entries)
}

// Mapped returns a pattern's match in each mapping of this process that has one, in sorted order.
func Mapped(tb testing.TB, pattern string) []string {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(tb, err)
	return slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(string(maps), -1)))
}
