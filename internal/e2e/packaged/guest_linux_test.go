//go:build watchdog

package packaged

import (
	"bufio"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

var (
	guestDir = flag.String("guest", "", "the directory with the kernel, the disk and the package, which .ci/test-package makes")
	logDir   = flag.String("logs", "", "the directory for the guests' logs")
)

// bootScript gives the node's addresses to a guest. The other nodes know its hardware address for good.
const bootScript = `
mac=$(ip -brief link show eth0 | awk '{print $3}')
ip address flush eth0
ip link set eth0 address "06${mac#??}"
ip tuntap add tap0 mode tap
ip link add br0 up type bridge
ip link set eth0 master br0
ip link set tap0 master br0 up
exec qemu-system-x86_64 -accel tcg -m 768 -nodefaults -display none -serial file:/dev/stderr -serial stdio \
	-netdev tap,id=net,ifname=tap0,script=no,downscript=no -device "virtio-net-pci,netdev=net,romfile=,mac=$mac" \
	-drive "file=$0/disk,format=raw,snapshot=on,if=virtio" -kernel "$0/kernel" -initrd "$0/initrd" \
	-append "go_corosync_package_guest root=/dev/vda rootwait rw console=ttyS0 no_timer_check loglevel=5 \
		mitigations=off cryptomgr.notests init_on_alloc=0 systemd.show_status=0 systemd.default_timeout_start_sec=600 \
		systemd.hostname=$1 modules_load=virtio_pci,virtio_net address=$2 systemd.journald.forward_to_console=1"
`

// limit replaces await.Timeout, since an emulated machine on a busy host takes minutes to boot.
const limit = 10 * time.Minute

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(limit):
		t.Fatalf("nothing has come from the guests for %v", limit)
	}
	return value
}

var eventSyntax = regexp.MustCompile(`\] (?:event: ([a-z0-9 ]+)|softdog: (Initiating system reboot))`)

// An event is a line of a guest's kernel log, with the time at which it has arrived here.
type event struct {
	text string
	time time.Time
}

// A guest is a machine that takes the place of a node.
type guest struct {
	name    string
	input   io.Writer
	answers chan answer
}

type answer struct{ output, status string }

func boot(t *testing.T, n *ipctest.Node, events chan<- event) *guest {
	log, err := os.Create(filepath.Join(*logDir, n.Name()+".log"))
	require.NoError(t, err)
	t.Logf("the log of %s is %s", n.Name(), log.Name())
	qemu := n.Command(t.Context(), "sh", "-ec", bootScript, *guestDir, n.Name(), n.Addrs()[0].String())
	qemu.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // The kernel shares the processors among sessions.
	g := &guest{name: n.Name(), answers: make(chan answer, 1)}
	g.input, err = qemu.StdinPipe()
	require.NoError(t, err)
	shell, err := qemu.StdoutPipe()
	require.NoError(t, err)
	console, err := qemu.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, qemu.Start())
	t.Cleanup(func() { _, _ = qemu.Wait(), log.Close() })
	go func() {
		for lines := bufio.NewScanner(io.TeeReader(console, log)); lines.Scan(); {
			if m := eventSyntax.FindStringSubmatch(lines.Text()); m != nil {
				events <- event{g.name + ": " + m[1] + m[2], time.Now()}
			}
		}
	}()
	go func() {
		defer close(g.answers)
		output := ""
		for lines := bufio.NewScanner(shell); lines.Scan(); {
			if _, status, done := strings.Cut(lines.Text(), "serial-shell: "); done {
				g.answers <- answer{strings.TrimSpace(output), status}
				output = ""
			} else {
				output += lines.Text() + "\n"
			}
		}
	}()
	return g
}

func (g *guest) awaitBoot(t *testing.T) {
	t.Helper()
	require.Equal(t, "0", receive(t, g.answers).status, "%s has not booted", g.name)
}

// run runs a script that must succeed, and returns its output.
func (g *guest) run(t *testing.T, script string) string {
	t.Helper()
	_, err := fmt.Fprintln(g.input, base64.StdEncoding.EncodeToString([]byte(script)))
	require.NoError(t, err)
	a := receive(t, g.answers)
	require.Equal(t, "0", a.status, "on %s: %s\n%s", g.name, script, a.output)
	return a.output
}

func (g *guest) write(t *testing.T, path, text string) {
	t.Helper()
	g.run(t, fmt.Sprintf("cat >%s <<'END'\n%s\nEND", path, text))
}
