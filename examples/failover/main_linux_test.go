package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// helpers are what the test binary can be on a node, besides failover. The first argument names one.
var helpers = map[string]func(args []string) error{"web-server": serveWeb, "web-client": keepAsking}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && helpers[os.Args[1]] != nil {
		fmt.Fprintln(os.Stderr, helpers[os.Args[1]](os.Args[2:]))
		os.Exit(1)
	}
	options.Watchdog = openFakeWatchdog
	_ = flag.Set("test.parallel", "64") // The tests mostly wait, so the number of processors is no measure.
	clitest.Main(m, main)
	_ = os.RemoveAll(buildDir)
}

var buildDir string

// build returns the command as users have it. Under the race detector, each of the many
// processes that it starts would cost ten times as much.
var build = sync.OnceValues(func() (path string, err error) {
	if buildDir, err = os.MkdirTemp("", "failover"); err != nil {
		return "", err
	}
	return filepath.Join(buildDir, "failover"), testenv.Build(".", buildDir, runtime.GOARCH, ".")
})
