// Package corotool runs corosync's own tools on a test's nodes, so that tests can
// compare the library with them.
package corotool

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// Run returns what corosync-TOOL prints on both its outputs. It must succeed.
func Run(tb testing.TB, node *ipctest.Node, tool string, args ...string) string {
	tb.Helper()
	return testenv.Run(tb, testenv.Isolate(node.Command(await.Context(tb), "corosync-"+tool, args...)))
}

var releaseLine = regexp.MustCompile(`version '(\d+\.\d+\.\d+)`)

// Release returns the one release that corosync -v names.
func Release(tb testing.TB, node *ipctest.Node) cfg.Version {
	tb.Helper()
	out := testenv.Run(tb, testenv.Isolate(node.Command(await.Context(tb), "corosync", "-v")))
	m := releaseLine.FindStringSubmatch(out)
	require.NotNil(tb, m, "%s", out)
	return cfg.Version{Oldest: m[1], Newest: m[1]}
}

// A Key is a line of corosync-cmapctl.
type Key struct{ Name, Type, Value string }

var keyLine = regexp.MustCompile(`(?m)^(\S+) \((\w+)\)(?: = (.*))?$`)

// Keys returns the keys that corosync-cmapctl lists.
func Keys(tb testing.TB, node *ipctest.Node, args ...string) []Key {
	tb.Helper()
	var keys []Key
	for _, m := range keyLine.FindAllStringSubmatch(Run(tb, node, "cmapctl", args...), -1) {
		keys = append(keys, Key{m[1], m[2], m[3]})
	}
	return keys
}

// Requests returns how many requests the daemon has had on those connections
// that are open and whose statistics begin with prefix.
func Requests(tb testing.TB, node *ipctest.Node, prefix string) int {
	tb.Helper()
	sum := 0
	for _, key := range Keys(tb, node, "-m", "stats", prefix) {
		if strings.HasSuffix(key.Name, ".requests") {
			n, err := strconv.Atoi(key.Value)
			require.NoError(tb, err)
			sum += n
		}
	}
	return sum
}

// Pretend24 gives the daemon the key by which corosync 2.4 is recognised.
func Pretend24(tb testing.TB, node *ipctest.Node) {
	tb.Helper()
	Run(tb, node, "cmapctl", "-s", "runtime.connections.active", "u64", "1")
}
