package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const ctrlC, ctrlZ, ctrlBackslash = "\x03", "\x1a", "\x1c"

// likeFlock are scripts in which $L runs a command under a lock. The dialogue has in turn
// what they print and what is then typed.
var likeFlock = map[string]struct {
	script   string
	dialogue []string
}{
	"an exit status":        {`$L sh -c 'exit 42'; echo $?`, []string{"42\n"}},
	"a death by a signal":   {`$L sh -c 'kill -USR1 $$'; echo $?`, []string{"138\n"}},
	"a closed pipe":         {`$L yes | head -1; echo ${PIPESTATUS[0]}`, []string{"y\n141\n"}},
	"a missing program":     {`$L no-such-program 2>/dev/null; echo $?`, []string{"69\n"}},
	"a missing interpreter": {`echo '#!/none' >s; chmod +x s; $L ./s 2>/dev/null; echo $?`, []string{"69\n"}},
	"no right to execute":   {`touch s; $L ./s 2>/dev/null; echo $?`, []string{"69\n"}},
	"a script without #!":   {`echo 'echo "$1|$2"' >s; chmod +x s; PATH=.:$PATH $L s 'a b' ''`, []string{"a b|\n"}},
	"a descriptor":          {`$L sh -c 'echo a >&3; echo b >&7' 3>&1 7>&1`, []string{"a\nb\n"}},
	"the last descriptor":   {`ulimit -n 64; $L bash -c 'echo a >&63' 63>&1`, []string{"a\n"}},
	"no other descriptor":   {`ls /dev/fd/ >a; $L ls /dev/fd/ >b; diff a b; echo $?`, []string{"0\n"}},
	"unread input":          {`echo left | { $L true; cat; }`, []string{"left\n"}},
	"limits and the umask":  {`ulimit -Sn 200; umask 27; $L sh -c 'ulimit -n; umask'`, []string{"200\n0027\n"}},
	"ignored signals":       {`trap '' HUP INT; $L sh -c 'kill -HUP $$; kill -INT $$; echo alive'`, []string{"alive\n"}},
	"a hang-up under nohup": {`trap '' HUP; $L sh -c 'kill -HUP 0; echo ready; read x; echo $x'`, []string{"ready\n", "a\n", "a\n"}},
	"the terminal":          {`$L sh -c 'read x; read y </dev/tty; echo $x $y'`, []string{"", "a\nb\n", "a b\n"}},
	"Ctrl-C in a script":    {`$L sh -c 'echo ready; exec cat'; echo went on`, []string{"ready\n", "a\n", "a\n", ctrlC, ""}},
	"a status of 130":       {`set -m; $L sh -c 'exit 130'; echo $?`, []string{"130\n"}},
	"keys that the command handles": {
		`trap : INT QUIT; ulimit -c 0; { $L sh -c 'trap "key=1" INT QUIT; echo ready
		for _ in 1 2; do until [ "$key" ]; do sleep 0.01; done; key=; echo caught; done
		read x; echo $x' | (trap '' INT QUIT; cat); } 2>/dev/null`,
		[]string{"ready\n", ctrlC, "caught\n", ctrlBackslash, "caught\n", "a\n", "a\n"},
	},
	"Ctrl-Z and fg": {
		`set -m; $L sh -c 'echo ready; read x; echo $x'; echo $?; fg >/dev/null; echo $?`,
		[]string{"ready\n", ctrlZ, "148\n", "a\n", "a\n0\n"},
	},
}

func runTreatsItsCommandAsFlockDoes(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	run := fmt.Sprintf(`L="$0 run -connect %s x"; `, d.socket)
	for name, test := range likeFlock {
		for program, prefix := range map[string]string{"flock": `L="flock -o file"; `, "lockd": run} {
			t.Run(name+"/"+program, func(t *testing.T) {
				terminal := startAtTerminal(t, prefix+test.script)
				for steps := test.dialogue; len(steps) > 1; steps = steps[2:] {
					terminal.expect(steps[0])
					terminal.press(steps[1])
				}
				assert.Equal(t, test.dialogue[len(test.dialogue)-1], terminal.rest())
			})
		}
	}

	p := d.connect()
	p.call(exclusive(1, "x"), eventGranted)
	terminal := startAtTerminal(t, run+`$L true; echo went on`)
	p.awaitWaiters("x", 1)
	terminal.press(ctrlC)
	assert.Empty(t, terminal.rest(), "Ctrl-C during the wait ends the script")
}

// A terminal is the user's side of a pseudoterminal.
type terminal struct {
	t *testing.T
	*os.File
}

// startAtTerminal runs a script in an empty directory, at a terminal that does not echo.
func startAtTerminal(t *testing.T, script string) terminal {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	user := os.NewFile(uintptr(fd), "terminal")
	require.NoError(t, user.SetDeadline(time.Now().Add(await.Timeout)))
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	tty, err := os.OpenFile(filepath.Join("/dev/pts", fmt.Sprint(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer tty.Close()

	cmd := clitest.Shell(await.Context(t), t, script)
	settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	require.NoError(t, err)
	settings.Lflag, settings.Oflag = settings.Lflag&^unix.ECHO|unix.NOFLSH, 0
	require.NoError(t, unix.IoctlSetTermios(fd, unix.TCSETS, settings))
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = testenv.TempDir(t), tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = user.Close()
		_ = await.Result(t, cmd.Wait) // The script prints the statuses that matter.
	})
	return terminal{t, user}
}

func (u terminal) press(keys string) {
	_, err := u.WriteString(keys)
	require.NoError(u.t, err)
}

// expect reads on to the end of a text.
func (u terminal) expect(text string) {
	for got := new(strings.Builder); !strings.HasSuffix(got.String(), text); {
		_, err := io.CopyN(got, u, 1)
		require.NoError(u.t, err, "%q does not end with %q", got, text)
	}
}

// rest returns what is printed until no process has the terminal open.
func (u terminal) rest() string {
	text, err := io.ReadAll(u)
	require.ErrorIs(u.t, err, syscall.EIO)
	return string(text)
}
