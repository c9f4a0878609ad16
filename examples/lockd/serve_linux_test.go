package main

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// onOneCluster runs parallel tests that share a cluster. Each has a group of its own.
func onOneCluster(t *testing.T, nodes int, tests map[string]func(*testing.T, *ipctest.Cluster)) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Stable(nodes))
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

func TestOnOneNode(t *testing.T) {
	onOneCluster(t, 1, map[string]func(*testing.T, *ipctest.Cluster){
		"run treats its command as flock does":     runTreatsItsCommandAsFlockDoes,
		"a planned stop gives the grace":           aPlannedStopGivesTheGrace,
		"the grace has an end":                     theGraceHasAnEnd,
		"a half-closed connection holds nothing":   aHalfClosedConnectionHoldsNothing,
		"a long status arrives whole":              aLongStatusArrivesWhole,
		"run passes on the status":                 runPassesOnTheStatus,
		"run offers all modes":                     runOffersAllModes,
		"a signal ends a wait with a failure":      aSignalEndsAWaitWithAFailure,
		"bad usage is explained":                   badUsageIsExplained,
		"a stopped run harms no other holder":      aStoppedRunHarmsNoOtherHolder,
		"a client converts, and has a value block": aClientConvertsAndHasAValueBlock,
		"the socket has a default":                 theSocketHasADefault,
	})
}

func TestOnAStableCluster(t *testing.T) {
	onOneCluster(t, 3, map[string]func(*testing.T, *ipctest.Cluster){
		"surplus clients cannot hold up a fence": surplusClientsCannotHoldUpAFence,
		"locks are granted in order":             locksAreGrantedInOrder,
		"bad clients harm no other":              badClientsHarmNoOther,
		"the manual's dialogue is true":          theManualsDialogueIsTrue,
		"the socket is private and is respected": theSocketIsPrivate,
		"run's command does not outlive a lock":  runsCommandDoesNotOutliveALock,
		"different names are different locks":    differentNamesAreDifferentLocks,
		"a terminal gets nobody fenced":          aTerminalGetsNobodyFenced,
		"a death is fenced and a leave is not":   aDeathIsFencedAndALeaveIsNot,
		"a fence is confirmed by hand":           aFenceIsConfirmedByHand,
		"a holder that outlives all is fenced":   aHolderThatOutlivesAllDaemonsIsFenced,
	})
}

func locksAreGrantedInOrder(t *testing.T, c *ipctest.Cluster) {
	d := startDaemons(t, c)
	one, two, three := d[0].connect(), d[1].connect(), d[2].connect()
	first := three.call(request{Op: opLock, ID: 1, Name: "x\n", PID: 30}, eventGranted).Token
	two.queue(request{Op: opLock, ID: 1, Name: "x\n", Shared: true, PID: 20}, 1)
	one.queue(shared(1, "x\n"), 2)
	one.queue(exclusive(2, "x\n"), 3)
	two.queue(shared(2, "x\n"), 4)
	assert.Equal(t, "it is taken", one.call(try(3, "x\n"), eventDenied).Error)
	assert.Equal(t, "timed out after 20ms", one.call(request{Op: opLock, ID: 3, Name: "x\n", TimeoutMS: 20}, eventDenied).Error)

	text := d[1].command("status")
	text.Stdout.Expect(`state: +granting`)
	text.Stdout.Expect(fmt.Sprintf(`x\\n +held +exclusive +(node)?3 +30 +%d`, first))
	text.Stdout.Expect(`x\\n +waiting +shared +(node)?2 +20 +-`)
	d[1].command("status", "-json").Stdout.Expect(`\{"state":"granting","view":\d+,"members":\[.*\],"fencing":\[\],` + regexp.QuoteMeta(fmt.Sprintf(
		`"locks":[{"name":"x\n","holders":[{"node":3,"pid":30,"mode":"exclusive","token":"%d"}],"waiters":[{"node":2,"pid":20,"mode":"shared"},`, first)) + `.*`)

	// A new member changes nothing, and a client's death frees its lock.
	startDaemon(t, c.Node(1)).await("granting", 4)
	require.NoError(t, three.Close())
	assert.Zero(t, two.expect(1, eventGranted).Token)
	one.expect(1, eventGranted)
	two.call(unlock(1), eventReleased)
	one.post(unlock(1))
	assert.Greater(t, one.expect(2, eventGranted).Token, first)
	one.expect(1, eventReleased)
	one.call(unlock(2), eventReleased)
	two.expect(2, eventGranted)
}

func badClientsHarmNoOther(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	good, bad := d.connect(), d.connect()
	bad.call(exclusive(7, "mine"), eventGranted)
	for line, why := range map[string]string{
		"hello":                       "invalid character",
		"":                            "unexpected end",
		`[1]`:                         "cannot unmarshal",
		`{"v":1,"op":"lock","id":-1}`: "cannot unmarshal",
		`{"op":"status"}`:             "only version 1",
		`{"v":1,"op":"steal"}`:        "no operation",
		`{"v":1,"op":"unlock"}`:       "no request has the id 0",
		`{"v":1,"op":"lock","name":"x","mode":"big"}`:                   "must be null, ",
		`{"v":1,"op":"lock"}`:                                           "has 0 bytes",
		"{\"name\":\"\xff\"}":                                           "must be UTF-8",
		strings.Repeat("x", 1<<20):                                      "at most 4096 bytes",
		`{"v":1,"op":"lock","name":"` + strings.Repeat("x", 256) + `"}`: "has 256 bytes",
	} {
		_, err := io.WriteString(bad, line+"\n")
		require.NoError(t, err)
		assert.Contains(t, bad.expect(0, eventError).Error, why)
	}
	assert.Contains(t, bad.call(exclusive(7, "other"), eventError).Error, "in use")
	good.call(try(1, "mine"), eventDenied)

	// The daemon soon stops reading from a client that never reads its replies.
	requests := strings.Repeat(`{"v":1,"op":"status"}`+"\n", 1000)
	var err error
	for sent := 0; err == nil; sent += len(requests) {
		require.Less(t, sent, 64<<20)
		require.NoError(t, bad.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		_, err = io.WriteString(bad, requests)
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	good.call(exclusive(1, "free"), eventGranted)
	good.queue(exclusive(2, "mine"), 1)
	require.NoError(t, bad.Close())
	good.expect(2, eventGranted)
}

func theManualsDialogueIsTrue(t *testing.T, c *ipctest.Cluster) {
	manual, err := os.ReadFile("../../docs/lockd.md")
	require.NoError(t, err)
	d := startDaemon(t, c.Node(1))
	d.await("granting", 1)
	p := d.connect()
	replies, token := bufio.NewReader(p), regexp.MustCompile(`"\d+"`)
	exchanges := regexp.MustCompile(`(?m)^> (.*\n)< (.*\n)`).FindAllStringSubmatch(string(manual), -1)
	require.Len(t, exchanges, 4)
	for _, exchange := range exchanges {
		_, err := io.WriteString(p, exchange[1])
		require.NoError(t, err)
		got, err := replies.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, token.ReplaceAllString(exchange[2], "N"), token.ReplaceAllString(got, "N"))
	}
}

func theSocketIsPrivate(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1))
	requireMode := func(mode fs.FileMode) {
		d.await("granting", 1)
		info, err := os.Stat(d.socket)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm())
	}
	requireMode(0o600)
	file := filepath.Join(filepath.Dir(d.socket), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for path, why := range map[string]string{d.socket: "another program is listening", file: "is not a socket"} {
		p := clitest.Start(t, d.node, nil, "serve", "-listen", path)
		p.RequireExit(1)
		assert.Contains(t, p.Stderr.String(), why)
		assert.FileExists(t, path)
	}

	d.Signal(syscall.SIGKILL)
	d.Wait()
	d.start("-mode", "666")
	requireMode(0o666)
	d.Terminate()
	d.RequireExit(0)
	d.start("-socket-group", "root", "-fence", "/no/such/fence")
	requireMode(0o660)
	await.Until(t, "the fence is found missing", func() bool { return strings.Contains(d.Stderr.String(), `begins with "/no/such/fence"`) })
	d.Terminate()
	d.RequireExit(0)
	assert.NoFileExists(t, d.socket)
}

// A node has a /run of its own, and here a /var/lib too.
func theSocketHasADefault(t *testing.T, c *ipctest.Cluster) {
	n := c.Node(1)
	run := func(name string, args ...string) {
		testenv.Run(t, n.Command(await.Context(t), name, args...))
	}
	run("mount", "-t", "tmpfs", "tmpfs", "/var/lib")
	defer run("umount", "-l", "/var/lib")
	earlier := clitest.Start(t, n, nil, "serve", "-group", t.Name(), "-state-dir", "/run/lockd.sock.state")
	clitest.Start(t, n, nil, "run", "-give-up", "1m", "x", "true").RequireExit(0)
	earlier.Terminate()
	earlier.RequireExit(0)
	const mark = 1 << 62
	run("sh", "-c", fmt.Sprintf(`for f in /run/lockd.sock.state/*/tokens; do echo 1 %d >"$f"; done`, int64(mark)))

	d := clitest.Start(t, n, nil, "serve", "-group", t.Name())
	clitest.Start(t, n, nil, "run", "-give-up", "1m", "x", "sh", "-c", fmt.Sprintf(
		`test -S /run/lockd.sock -a ! -e /run/lockd.sock.state -a -f /var/lib/lockd/*/tokens -a $LOCKD_TOKEN -gt %d`, int64(mark))).RequireExit(0)
	clitest.Start(t, n, nil, "status").Stdout.Expect("no locks")
	d.Terminate()
	d.RequireExit(0)
	d.Stdout.RequireTimes()

	refused := clitest.Start(t, n, nil, "serve", "-state-dir", "/dev/null/x")
	refused.RequireExit(1)
	refused.Stderr.RequireTimes()
}

func aClientConvertsAndHasAValueBlock(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	writer, reader := d.connect(), d.connect()
	convert := func(mode string, timeoutMS uint32) request {
		return request{Op: opConvert, ID: 1, Mode: mode, TimeoutMS: timeoutMS}
	}
	set := request{Op: opSetValue, ID: 1, Value: []byte("\xff1")}
	writer.call(convert("shared", 0), eventError)
	writer.call(shared(1, "x"), eventGranted)
	reader.call(shared(1, "x"), eventGranted)
	writer.call(set, eventError)
	writer.call(convert("", 0), eventError)
	assert.Contains(t, writer.call(convert("exclusive", 1), eventError).Error, "deadline exceeded")

	writer.post(convert("exclusive", 0))
	reader.call(convert("null", 0), eventConverted)
	assert.NotZero(t, writer.expect(1, eventConverted).Token)
	writer.call(set, eventValueSet)
	writer.call(unlock(1), eventReleased)
	r := reader.call(convert("shared", 0), eventConverted)
	assert.Equal(t, set.Value, r.Value)
	assert.False(t, r.Invalid)
}

func differentNamesAreDifferentLocks(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1))
	d.await("granting", 1)
	p := d.connect()
	for event, names := range map[string][]string{
		eventError:   {`\ud800`, `\ud801`, `\uDFFF`, `\udc00\ud800`, `\ud800\ud800\udc00`, `\ud800x`, `\\\ud800`, `\ud800\\udc00`, "\xed\xa0\x80"},
		eventGranted: {`\ufffd`, `\ufffd\ud83d\uDE00`, `\ufffd\\ud800`, `\ufffd\ud7ff`, `a`, `A`, `a `, `a\u0000`, `\u00e9`, `e\u0301`},
	} {
		for i, name := range names {
			id := uint64(100*len(event) + i)
			_, err := fmt.Fprintf(p, `{"v":1,"op":"lock","name":"%s","try":true,"id":%d}`+"\n", name, id)
			require.NoError(t, err)
			p.expect(id, event)
		}
	}

	// The status keeps apart the names that only a Go program can take.
	space, err := lock.Join(await.Context(t), t.Name(), &lock.Config{IPC: *c.Node(1).IPC()})
	require.NoError(t, err)
	defer space.Close()
	for _, name := range []string{"\xfe", "\xff"} {
		_, err := space.Lock(await.Context(t), name, lock.Shared)
		require.NoError(t, err)
	}
	await.Until(t, "the daemon has seen both", func() bool { return len(p.status().Locks) == 12 })
	text := d.command("status")
	text.Stdout.Expect(`\\xfe +held .*`)
	text.Stdout.Expect(`\\xff +held .*`)
}
