package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const module = "github.com/go-corosync/corosync"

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
	const limit = 5 * time.Minute // the standard library may have to be compiled too
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	dir := filepath.Join(bin, arch)
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", dir+"/", module+"/examples/subscribe", module+"/examples/publish")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the commands for %s: %w\n%s", arch, err, out)
	}
	return exec.CommandContext(ctx, "chmod", "-R", "a+rX", dir).Run() // whatever the umask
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
	out, err := n.Command(await.Context(t), "sh", "-c", script).CombinedOutput()
	require.NoError(t, err, "%s", out)
}
