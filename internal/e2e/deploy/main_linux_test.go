package deploy_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// bin holds the commands, in a directory for each architecture. They are
// static, so that a container needs nothing else, and any user can run them.
var bin string

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "deploy"); err == nil {
		err = errors.Join(os.Chmod(bin, 0o755), build(runtime.GOARCH))
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(bin)
	os.Exit(status)
}

func build(arch string) error {
	dir := filepath.Join(bin, arch)
	if err := testenv.Build("../../../examples", dir, arch, "./subscribe", "./publish"); err != nil {
		return err
	}
	return exec.Command("chmod", "-R", "a+rX", dir).Run() // whatever the umask
}

func native(name string) string { return filepath.Join(bin, runtime.GOARCH, name) }

func transport(name string) map[string]string { return map[string]string{"system.qb_ipc_type": name} }

// oneNode starts a cluster of one.
func oneNode(t *testing.T, cfg ipctest.Config) *ipctest.Node {
	t.Helper()
	return testcluster.Start(t, &cfg).Node(1)
}

// shell runs a script on a node.
func shell(t *testing.T, n *ipctest.Node, script string) {
	t.Helper()
	testenv.Run(t, n.Command(await.Context(t), "sh", "-c", script))
}
