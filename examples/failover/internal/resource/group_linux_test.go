package resource

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestStopsRunInReverseAndHaltAtAFailure(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	g := n.started(service("a b", n.fake("a"), n.fake("b"), n.fake("c")))
	assert.Equal(t, "a_20b-Fake-2 120000 0", read(n.file("env", "b.start")))
	n.set("fail", "b.stop", "190")
	assert.EqualError(t, g.Stop(n.ctx), "ocf:test:Fake#2 stop has failed: it exited with 190 (degraded, which only a monitor may say): it was told to")
	assert.Equal(t, "start a, start b, start c, stop c, stop b", n.actions())
	n.unset("up", "b") // The stop still fails, but the probe is believed.
	require.NoError(t, g.Stop(n.ctx))
	assert.Equal(t, "start a, start b, start c, stop c, stop b, stop b, stop a", n.actions())
}

func TestOnlyWhatWasStartedOrFoundIsStopped(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	g := n.group(service("s", n.fake("a"), n.fake("b")))
	n.set("fail", "a.start", "190")
	require.ErrorContains(t, g.Start(n.ctx, n.ctx, 1), "190")
	require.NoError(t, g.Stop(n.ctx))
	n.expect(Stopped, g)
	n.set("fail", "b.monitor", "190")
	n.expect(Partly, g)
	require.NoError(t, g.Stop(n.ctx))
	assert.Equal(t, "start a, stop a, stop b", n.actions())
}

func TestAnAgentThatRanIsNotTakenForStoppedWhenItCannotTell(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	g := n.started(service("s", n.fake("a")))
	n.set("fail", "a.stop", "5")
	n.set("fail", "a.monitor", "5")
	require.ErrorContains(t, g.Stop(n.ctx), "not installed")
	found, err := g.Probe(n.ctx)
	assert.ErrorContains(t, err, "not installed")
	assert.Equal(t, Partly, found)
}

func TestStartAdoptsWhatAProbeHasFoundAndWatchChecksIt(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.set("up", "a", "")
	s := service("s", n.fake("a"), n.fake("b"))
	s.MonitorEvery = time.Millisecond
	g := n.group(s)
	n.expect(Partly, g)
	require.NoError(t, g.Start(n.ctx, n.ctx, 1))
	n.expect(Running, g)
	assert.Equal(t, "start b", n.actions())
	n.unset("up", "a")
	assert.ErrorIs(t, g.Watch(n.ctx), notRunning)
}

func TestASecondProcessWithTheNameTouchesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := service("s", n.fake("a"))
	first, second := n.started(s), n.group(s)
	found, err := second.Probe(n.ctx)
	assert.ErrorContains(t, err, "another process")
	assert.Equal(t, Stopped, found)
	require.NoError(t, second.Stop(n.ctx))
	first.Close()
	n.expect(Running, second)
	assert.Equal(t, "start a", n.actions())
}

func TestTheGuardOfAnEarlierReleaseKeepsTheName(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	claim, err := net.ListenPacket("unixgram", fmt.Sprintf("@go-corosync/resource/%x", sha256.Sum256([]byte(n.dir+"\x00s"))))
	require.NoError(t, err)
	defer claim.Close()
	assert.ErrorContains(t, n.group(service("s", n.fake("a"))).Start(n.ctx, n.ctx, 1), "another process")
}

func TestTheFirstCommandThatEndsGivesTheStatus(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	last := shell("exec sleep 300")
	last.Stop = "echo $LOCKD_TOKEN >" + n.dir + "/undone"
	s := service("s", shell("until [ -e "+n.dir+"/go ]; do sleep 0.02; done; exit $LOCKD_TOKEN"), n.fake("a"), last)
	s.Monitor = "false"
	g := n.started(s)
	pid := g.PID()
	assert.True(t, testenv.Alive(pid))
	assert.NoError(t, os.WriteFile(n.dir+"/go", nil, 0o600))
	assert.ErrorContains(t, g.AwaitHealth(n.ctx), `the command "sh" has ended with status `)
	require.NoError(t, g.Stop(n.ctx))
	status, ended := g.Status()
	assert.True(t, ended)
	assert.Equal(t, 7, status)
	assert.False(t, testenv.Alive(pid))
	assert.Zero(t, g.PID())
	assert.Equal(t, "7", read(n.dir, "undone"))
}

func TestTheFirstCheckHasTheStartLimit(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := service("s", shell("exec sleep 300"))
	s.MonitorEvery, s.Monitor = time.Millisecond, "cd "+n.dir+"; echo >>tries; [ $(wc -l <tries) = 4 ] || { echo no answer >&2; exit 9; }"
	g := n.started(s)
	require.NoError(t, g.AwaitHealth(n.ctx))
	assert.EqualError(t, g.Watch(n.ctx), "the monitor command has failed: it exited with 9: no answer")
	short := *s
	short.Timeouts = map[string]time.Duration{"start": time.Millisecond}
	g.Redefine(&short)
	assert.ErrorContains(t, g.AwaitHealth(n.ctx), "no answer")
	require.NoError(t, g.Stop(n.ctx))
}

func TestALeaseThatEndsKillsAStartAndAllowsNoOther(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.set("hang", "a.start", "")
	g := n.group(service("s", n.fake("a")))
	n.expect(Stopped, g)
	n.Renew(time.Now().Add(time.Second))
	require.ErrorIs(t, g.Start(n.ctx, n.ctx, 1), errNoLease)
	require.NoError(t, g.Stop(n.ctx))
	assert.NoFileExists(t, n.file("up", "a"))
	before := n.actions()
	require.ErrorIs(t, g.Start(n.ctx, n.ctx, 1), errNoLease)
	assert.Equal(t, before, n.actions())
}

func TestAnUrgentStopKillsCommandsBeforeAStopThatFails(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	g := n.started(service("s", shell("trap '' TERM; exec sleep 300"), n.fake("a")))
	n.set("fail", "a.stop", "1")
	urgent, cancel := context.WithCancel(n.ctx)
	cancel()
	require.Error(t, g.Stop(urgent))
	await.Until(t, "the command is dead", func() bool { return !testenv.Alive(g.PID()) })
}

func TestSlowStartsHoldUpNoOtherAndFullSlotsNoStop(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.starts = make(slots, 1)
	n.set("hang", "slow.start", "")
	slow := n.group(service("slow", n.fake("slow")))
	result := await.Background(func() error { return slow.Start(n.ctx, n.ctx, 1) })
	await.Until(t, "it hangs", func() bool { return read(n.dir, "hanging") != "" })
	g := n.started(service("quick", n.fake("quick")))
	n.unset("hang", "slow.start")
	require.NoError(t, result())

	n.starts, n.checks = make(slots), make(slots)
	n.set("fail", "quick.stop", "1")
	n.unset("up", "quick")
	require.NoError(t, await.Result(t, func() error { return g.Stop(n.ctx) }))
	ctx, cancel := context.WithTimeout(n.ctx, 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, g.Start(ctx, n.ctx, 1), context.DeadlineExceeded)
	assert.False(t, g.active())
}

// It is not parallel, since another test's fork could keep its agent open, and so from being run.
func TestSecretsReachNoLogAndNoError(t *testing.T) {
	n := newNode(t)
	require.NoError(t, os.MkdirAll("/run/ocf/resource.d/loud", 0o755))
	require.NoError(t, os.WriteFile("/run/ocf/resource.d/loud/Echo", []byte(`#!/bin/sh
		printf 'with \033%s\n' "$OCF_RESKEY_password" >&2; echo ocf-exit-reason:bad $OCF_RESKEY_password >&2; exit 1`), 0o755))
	g := n.group(service("s", config.Resource{Agent: "ocf:loud:Echo", Params: map[string]string{"password": "hun\"ter  $(two)\nlines"}}))
	assert.EqualError(t, g.Start(n.ctx, n.ctx, 1), "ocf:loud:Echo start has failed: it exited with 1 (error): bad *** *** ***")
	n.logs.Await(t, `with \\x1b***  ***`)
	assert.NotRegexp(t, "hun|two|lines", n.logs.String())
}

func TestAnAgentsAdviceIsReadInAllItsUnits(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		time.Hour: {"3600", "3600s", " 3600 Sec ", "3600000ms", "3600000msec", "60m", "60min", "1h", "1hr"},
		0:         {"", "-5", "-5s", "soon", "5 days", "99999999999999999999"},
	} {
		for _, text := range texts {
			assert.Equal(t, want, parseTimeout(text), text)
		}
	}
}

func TestOnlyPasswordsAreBlankedAndNoPartOfOneIsLeft(t *testing.T) {
	s := service("s", config.Resource{Params: map[string]string{"ip": "x", "DB_Passwd": "ab", "api_key": "abc", "token": "d", "secret": ""}})
	assert.Equal(t, "x *** *** ***", blank("x ab abc d", s))
}

// It is not parallel, since it needs the system bus to be absent.
func TestCheckFindsWhatIsMissingOrMistyped(t *testing.T) {
	s := service("s", config.Resource{Command: []string{"nosuch"}, Stop: "if"}, stock("Nosuch"), stock("Route", "devise=eth0"),
		config.Resource{Unit: "a.service"}, config.Resource{Command: []string{"/mounted/later"}}, stock("IPaddr2", "ip=10.77.0.50"))
	s.Monitor, s.With = "touch /run/checked; echo '", "disk"
	var got []string
	for _, p := range Check(await.Context(t), s) {
		got = append(got, fmt.Sprint(p.Resource, " ", p.Warning, " ", p.Err))
	}
	assert.Regexp(t, `^-1 false the syntax check of the -monitor .*
0 false .*nosuch.* not found.*
0 false the syntax check of the -stop .*
1 false the agent ocf:heartbeat:Nosuch is not installed.*
2 false .* requires the parameter "destination"
2 true .* does not declare the parameter "devise".*
3 false .*systemd cannot be reached.*
4 true .*/mounted/later.*$`, strings.Join(got, "\n"))
	assert.NoFileExists(t, "/run/checked")
}

func TestAnAddressThatIPaddr2HasLeftIsFoundLater(t *testing.T) {
	if !wired(t) {
		return
	}
	n := newNode(t)
	g := n.started(service("s", stock("IPaddr2", "ip=10.77.0.50", "cidr_netmask=24", "arp_count=1", "arp_bg=false")))
	sh(t, "ip link set eth0 down")
	require.NoError(t, g.Stop(n.ctx))
	sh(t, "ip link set eth0 up")
	awaitCarrier(t)
	require.NotEmpty(t, shown(t, "10.77.0.50"))
	n.expect(Running, g)
	require.NoError(t, g.Stop(n.ctx))
	assert.Empty(t, shown(t, "10.77.0.50"))
}

func TestALinkOutlivesTheDaemonWhosePIDFileIsUnderIt(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	link, program := filepath.Join(n.dir, "link"), filepath.Join(n.dir, "daemon")
	// If this process wrote it, another test's fork could keep it open, and so from being run.
	sh(t, `printf '#!/bin/sh\ntrap "" TERM; : >$0.ready; exec sleep 300' >`+program+"; chmod +x "+program)
	s := service("s", stock("symlink", "link="+link, "target="+t.TempDir()), stock("anything", "binfile="+program, "pidfile="+link+"/pid", "stop_timeout=300"))
	s.Timeouts = map[string]time.Duration{"stop": 200 * time.Millisecond}
	g := n.started(s)
	await.Until(t, "it ignores SIGTERM", func() bool { _, err := os.Stat(program + ".ready"); return err == nil })
	for range 2 {
		require.ErrorContains(t, g.Stop(n.ctx), "anything stop has failed: it did not finish within 200ms")
	}
	pid, err := strconv.Atoi(read(link, "pid"))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	g.Redefine(service("s", s.Resources...))
	require.NoError(t, g.Stop(n.ctx)) // This would hang if pid 1 left a zombie.
	assert.NoFileExists(t, link)
}

func TestAStopSucceedsWhereNothingHasRun(t *testing.T) {
	if !wired(t) {
		return
	}
	n := newNode(t)
	nowhere := stock("Route", "destination=10.99.0.0/24", "device=nosuch", "family=ip4")
	g := n.group(service("route", nowhere))
	require.ErrorContains(t, g.Start(n.ctx, n.ctx, 1), "Network device nosuch appears not to be available")
	require.NoError(t, g.Stop(n.ctx))

	sh(t, "ip route add 10.88.0.0/24 dev eth0")
	g = n.group(service("left", stock("Route", "destination=10.88.0.0/24", "device=eth0", "family=ip4"), nowhere, stock("anything", "binfile=/nosuch")))
	n.expect(Partly, g)
	require.NoError(t, g.Stop(n.ctx))
	assert.Empty(t, sh(t, "ip route show 10.88.0.0/24"))

	g = n.group(service("ip", stock("IPaddr2", "ip=10.77.0.50/24")))
	require.ErrorIs(t, g.Start(n.ctx, n.ctx, 1), ErrNotConfigured)
	require.NoError(t, g.Stop(n.ctx))

	for _, action := range []string{"start", "stop", "monitor"} {
		n.set("fail", "a."+action, "6")
	}
	g = n.group(service("fake", n.fake("a")))
	require.ErrorIs(t, g.Start(n.ctx, n.ctx, 1), ErrNotConfigured)
	require.NoError(t, g.Stop(n.ctx))
	found, err := g.Probe(n.ctx)
	assert.ErrorIs(t, err, ErrNotConfigured)
	assert.Equal(t, Stopped, found)
}

// BenchmarkManyServices probes, starts and stops 500 services with an agent and a command.
func BenchmarkManyServices(b *testing.B) {
	dir, ctx := b.TempDir(), b.Context()
	h, err := NewHost(dir, new(await.Log).Logger())
	require.NoError(b, err)
	defer h.Close()
	h.Renew(time.Now().Add(time.Hour))
	for b.Loop() {
		var started, done sync.WaitGroup
		started.Add(500)
		for i := range 500 {
			done.Go(func() {
				id := strconv.Itoa(i)
				g := h.NewGroup(service(id, config.Resource{Agent: "ocf:test:Fake", Params: map[string]string{"dir": dir, "id": id}}, shell("exec sleep 300")))
				defer g.Close()
				_, err := g.Probe(ctx)
				err = errors.Join(err, g.Start(ctx, ctx, 1))
				started.Done()
				started.Wait()
				assert.NoError(b, errors.Join(err, g.Stop(ctx)))
			})
		}
		done.Wait()
	}
}
