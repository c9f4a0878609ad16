//go:build watchdog

package packaged

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	file     = "/etc/failover/failover.toml"
	services = `watchdog = "/dev/watchdog"
stop-time = "30s"
[service.app]
nodes = ["node1", "node2"]
resource = [{ address = "10.77.0.50/24" }, { unit = "app.service" }, { agent = "ocf:test:Slow" }]
`
	// fence shows each try as an event, which no step expects.
	fence = `[fence]
command = 'echo "<2>event: fences $LOCKD_NODE_NAME" >/dev/kmsg; false'`

	reboot   = "systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl start --job-mode=replace-irreversibly reboot.target"
	showPIDs = "systemctl show -P MainPID app; cat /run/slow.pid"
)

type rig struct {
	witness *ipctest.Node
	events  chan event
	// active has the service.
	active, standby *guest
}

// failover runs a subcommand on the node in namespaces.
func (r *rig) failover(t *testing.T, line string) (string, error) {
	out, err := r.witness.Command(await.Context(t), *guestDir+"/package/usr/bin/failover", strings.Fields(line)...).CombinedOutput()
	return string(out), err
}

func (r *rig) must(t *testing.T, line string) {
	t.Helper()
	out, err := r.failover(t, line)
	require.NoError(t, err, "failover %s: %s", line, out)
}

// settle waits until the service runs and has its standby, and requires that nothing else has happened.
func (r *rig) settle(t *testing.T) {
	t.Helper()
	want := fmt.Sprintf("app running %s %s ", r.active.name, r.standby.name)
	for ctx := await.Within(t, limit); ; time.Sleep(time.Second) {
		out, _ := r.failover(t, "status")
		require.Empty(t, r.events, "%s", out)
		if strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			return
		}
		require.NoError(t, ctx.Err(), "%s", out)
	}
}

// expect takes the next events, which must be these of one guest.
func (r *rig) expect(t *testing.T, since time.Time, g *guest, texts ...string) {
	t.Helper()
	for _, text := range texts {
		e := receive(t, r.events)
		t.Logf("%5.1f s  %s", e.time.Sub(since).Seconds(), e.text)
		require.Equal(t, g.name+": "+text, e.text)
	}
}

// moves runs a script on the active guest, after whose events the other starts the service.
func (r *rig) moves(t *testing.T, script string, events ...string) {
	t.Helper()
	began := time.Now()
	r.active.run(t, script)
	r.expect(t, began, r.active, events...)
	r.expect(t, began, r.standby, "unit started", "agent started")
	r.active, r.standby = r.standby, r.active
}

func (r *rig) install(t *testing.T, g *guest, n *ipctest.Node) {
	conf, err := n.Command(t.Context(), "grep", "-v", "state_dir", "/etc/corosync/corosync.conf").Output()
	require.NoError(t, err)
	g.awaitBoot(t)
	g.write(t, "/etc/corosync/corosync.conf", strings.Replace(string(conf), "to_syslog: no", "to_syslog: yes", 1))
	g.run(t, "systemctl restart corosync; apt-get install -y /root/failover_1.0.0_amd64.deb")
	require.Equal(t, "inactive\ndisabled", g.run(t, "systemctl is-active failover || systemctl is-enabled failover || true"))
	g.write(t, file, services+fence)
}

func TestThePackageUnderSystemd(t *testing.T) {
	require.NotEmpty(t, *guestDir, "run this with make test-package")
	// An emulated machine can go unscheduled for seconds.
	c := ipctest.Start(t, &ipctest.Config{Nodes: 3, Down: []ipc.NodeID{1, 2}, Settings: map[string]string{"totem.token": "10000", "totem.interface": ""}})
	r := &rig{witness: c.Node(3), events: make(chan event, 1000)}
	r.active, r.standby = boot(t, c.Node(1), r.events), boot(t, c.Node(2), r.events)
	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
	const reset = "Initiating system reboot"
	cleanStop := []string{"agent stopped", "unit stopped"}

	step("it is installed, configured and enabled", func(t *testing.T) {
		r.install(t, r.active, c.Node(1))
		r.install(t, r.standby, c.Node(2))
		const enable = "failover check; test ! -e /dev/watchdog; systemctl enable --now failover; test -c /dev/watchdog"
		began := time.Now()
		r.active.run(t, enable)
		r.expect(t, began, r.active, "unit started", "agent started")
		r.standby.run(t, enable)
		r.settle(t)
	})
	step("a reload of a bad file fails, and changes nothing", func(t *testing.T) {
		r.active.write(t, file, services+"nonsense")
		require.Contains(t, r.active.run(t, "! systemctl reload failover"), "failed")
		r.active.write(t, file, services+fence)
		r.active.run(t, "systemctl reload failover")
		r.settle(t)
	})
	step("a restart of corosync fences nobody", func(t *testing.T) {
		r.moves(t, "systemctl restart corosync", cleanStop...)
		r.settle(t)
	})
	step("a stop of corosync fences nobody, and failover starts with it", func(t *testing.T) {
		r.moves(t, "systemctl stop corosync", cleanStop...)
		r.standby.run(t, "systemctl start corosync")
		r.settle(t)
	})
	step("a reboot stops the resources in order, and fences nobody", func(t *testing.T) {
		r.moves(t, reboot, cleanStop...)
		r.standby.awaitBoot(t)
		r.settle(t)
	})
	step("a daemon that crashes while it runs nothing is restarted", func(t *testing.T) {
		// Go exits with 2 on SIGQUIT, as it does after a panic.
		r.standby.run(t, `systemctl kill --kill-whom=main -s QUIT failover
			until [ $(systemctl show -P NRestarts failover) = 1 ] && systemctl -q is-active failover; do sleep 1; done`)
		r.settle(t)
	})
	step("an upgrade restarts nothing", func(t *testing.T) {
		r.active.run(t, "systemctl enable --now lockd clusterinfo; lockd run -give-up 1m x true")
		const show = showPIDs + "; systemctl show -P MainPID failover lockd"
		before := r.active.run(t, show)
		r.active.run(t, "apt-get install -y /root/failover_2.0.0_amd64.deb; systemctl is-enabled failover")
		require.Equal(t, before, r.active.run(t, show))
		require.Contains(t, r.active.run(t, "failover -version"), "failover v2.0.0 ")
		r.settle(t)
	})
	step("in maintenance an upgrade and restarts stop nothing", func(t *testing.T) {
		before := r.active.run(t, showPIDs)
		r.must(t, "maintenance on")
		for _, g := range []*guest{r.active, r.standby} {
			g.write(t, file, services) // From here on only the watchdog protects the service.
			g.run(t, "apt-get install -y --reinstall /root/failover_2.0.0_amd64.deb")
			g.run(t, "systemctl restart failover; systemctl restart corosync")
		}
		require.Contains(t, r.active.run(t, "ip address"), "inet 10.77.0.50/")
		await.Until(t, "maintenance ends", func() bool { _, err := r.failover(t, "maintenance off"); return err == nil })
		r.settle(t)
		require.Equal(t, before, r.active.run(t, showPIDs))
	})
	step("a reboot after maintenance stops the resources in order too", func(t *testing.T) {
		r.moves(t, reboot, cleanStop...)
		r.standby.awaitBoot(t)
		r.settle(t)
	})
	step("a stop that hangs ends in a reset before the other node starts", func(t *testing.T) {
		r.moves(t, "touch /run/hang; sync; systemctl kill -s KILL corosync", "agent stopped", reset)
		r.standby.awaitBoot(t)
		r.settle(t)
	})
	step("the restart of a daemon that has crashed does not disarm the watchdog", func(t *testing.T) {
		r.moves(t, "touch /run/hang; sync; systemctl kill --kill-whom=main -s KILL failover", "agent stopped", reset)
		r.standby.awaitBoot(t)
		r.settle(t)
	})
	step("a removal stops the daemons", func(t *testing.T) {
		r.active.write(t, "/etc/failover/web.conf", `FAILOVER_ARGS="sleep infinity"`)
		r.active.run(t, "systemctl enable --now failover@web lockd clusterinfo")
		r.moves(t, "apt-get remove -y failover", cleanStop...)
		require.Empty(t, r.standby.run(t, "! pidof failover lockd clusterinfo"))
		require.Empty(t, r.standby.run(t, "find /etc/systemd/system -xtype l"))
	})
}
