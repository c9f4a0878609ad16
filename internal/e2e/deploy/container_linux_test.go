package deploy_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A container has pid, mount and network namespaces of its own, and a root
// directory with nothing but the commands and what it shares. Its command has
// pid 1.
type container struct {
	sockets string // the directory to mount on /run, if any
	shm     bool   // whether /dev/shm is the host's
}

const containerScript = `
set -e
PATH=$PATH:/usr/sbin:/sbin
root=$1 bin=$2 sockets=$3 shm=$4
shift 4
mount -n -t tmpfs tmpfs "$root"
mkdir -p "$root/bin" "$root/run" "$root/dev/shm"
mount -n --bind "$bin" "$root/bin"
[ -z "$sockets" ] || mount -n --rbind "$sockets" "$root/run"
[ "$shm" = false ] || mount -n --bind /dev/shm "$root/dev/shm"
exec chroot "$root" "$@"
`

func (c container) launcher(t *testing.T) launcher {
	root := t.TempDir()
	return func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "sh", slices.Concat(
			[]string{"-c", containerScript, "sh", root, native(""), c.sockets, strconv.FormatBool(c.shm), "/bin/" + name}, args)...)
		// Go makes the mounts private only in a namespace from Unshareflags.
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS}
		if os.Geteuid() != 0 {
			cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
			cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
			cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		}
		return cmd
	}
}

// containerFor is a container with all that it needs to reach a node's daemon.
func containerFor(n *ipctest.Node) container { return container{sockets: n.IPC().SocketDir, shm: true} }

func TestAContainerNeedsOnlyTheSocketsAndShm(t *testing.T) {
	t.Parallel()
	n := oneNode(t, ipctest.Config{Settings: transport("shm")})
	inside := containerFor(n).launcher(t)

	host := on(n).subscribe(t)
	host.next("connected")
	host.receivesFrom(inside)

	c := inside.subscribe(t)
	assert.Equal(t, 1, c.next("connected").PID)
	c.receivesFrom(on(n))

	require.NoError(t, n.Stop())
	c.next("stalled")
	require.NoError(t, n.Continue())
	assert.EqualValues(t, 1, c.next("resumed").Epoch)
	c.receivesFrom(on(n))

	c.survivesCrash(n)
}

func TestAContainerIsToldWhatItLacks(t *testing.T) {
	t.Parallel()
	n := oneNode(t, ipctest.Config{Settings: transport("shm")})

	t.Run("the socket directory", func(t *testing.T) {
		inside := container{shm: true}.launcher(t)
		inside.subscribe(t).logs("nothing listens on @cpg, /run/cpg, /tmp/cpg", "must share its network namespace or its socket directory")
		inside.subscribe(t, "-socket-dir", "/sockets").logs("nothing listens on /sockets/cpg", "does not exist", "shared")
		inside.subscribe(t, "-socket-dir", "/run").logs("nothing listens on /run/cpg", "force-filesystem-sockets", "shared")
	})
	t.Run("/dev/shm", func(t *testing.T) {
		container{sockets: n.IPC().SocketDir}.launcher(t).subscribe(t).fails("share the host's /dev/shm")
	})
	t.Run("a pid of its own", func(t *testing.T) {
		inside := containerFor(n).launcher(t)
		first := inside.subscribe(t)
		first.next("connected")
		inside.subscribe(t).fails(`is in group "deploy" with pid 1`, "different containers need different pids")
		first.receivesFrom(on(n))
		assert.NotContains(t, first.Stdout.String(), "disconnected")
	})
}

func TestAContainerIsToldWhatTheSocketTransportNeeds(t *testing.T) {
	t.Parallel()
	n := oneNode(t, ipctest.Config{Settings: transport("socket")})
	containerFor(n).launcher(t).subscribe(t).fails("uses the socket transport, and is in another network namespace", "qb_ipc_type to shm")
	container{sockets: n.IPC().SocketDir}.launcher(t).subscribe(t).fails("share the host's /dev/shm")
}
