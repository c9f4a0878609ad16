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

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestOnAStableCluster(t *testing.T) {
	t.Parallel()
	c := startStableCluster(t, 3)
	for name, test := range map[string]func(*testing.T, *ipctest.Cluster){
		"locks are granted in order":             locksAreGrantedInOrder,
		"bad clients harm no other":              badClientsHarmNoOther,
		"the manual's dialogue is true":          theManualsDialogueIsTrue,
		"the socket is private and is respected": theSocketIsPrivate,
		"run passes on the status":               runPassesOnTheStatus,
		"run's command does not outlive a lock":  runsCommandDoesNotOutliveALock,
		"run reports a loss that it sees late":   runReportsALateLoss,
		"a terminal gets nobody fenced":          aTerminalGetsNobodyFenced,
		"bad usage is explained":                 badUsageIsExplained,
		"a death is fenced and a leave is not":   aDeathIsFencedAndALeaveIsNot,
		"a fence is confirmed by hand":           aFenceIsConfirmedByHand,
		"a holder that outlives all is fenced":   aHolderThatOutlivesAllDaemonsIsFenced,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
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
	d := startDaemon(t, c.Node(1))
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
		`{"v":1,"op":"lock"}`:         "has 0 bytes",
		"{\"name\":\"\xff\"}":         "must be UTF-8",
		strings.Repeat("x", 1<<20):    "at most 4096 bytes",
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
	manual, err := os.ReadFile("../../docs/view-format.md")
	require.NoError(t, err)
	p := startDaemon(t, c.Node(1)).connect()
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
	d.start("-mode", "660")
	requireMode(0o660)
	d.Terminate()
	d.RequireExit(0)
	assert.NoFileExists(t, d.socket)
}
