package resource

import (
	"maps"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

const (
	busPath, manager, managerPath = "/run/test-bus", "org.freedesktop.systemd1.Manager", "/org/freedesktop/systemd1"

	busConfig = `<busconfig><listen>unix:path=` + busPath + `</listen><auth>EXTERNAL</auth>
		<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`
)

// A mockSystemd has the unit db and perhaps a part, whose jobs last until the test finishes them.
type mockSystemd struct {
	t    *testing.T
	conn *dbus.Conn
	jobs chan string
	// ordered is set while the transient unit exists.
	ordered atomic.Bool

	mockUnit
	part mockUnit
}

type mockUnit struct {
	mu         sync.Mutex
	properties map[string]dbus.Variant
}

func startSystemd(t *testing.T) *mockSystemd {
	file := t.TempDir() + "/bus.conf"
	require.NoError(t, os.WriteFile(file, []byte(busConfig), 0o600))
	bus := exec.Command("dbus-daemon", "--nofork", "--nosyslog", "--config-file", file)
	require.NoError(t, bus.Start())
	t.Cleanup(func() { _, _, _ = bus.Process.Kill(), bus.Wait(), os.Remove(busPath) })
	m := &mockSystemd{t: t, jobs: make(chan string, 1)}
	m.properties, m.part.properties = map[string]dbus.Variant{}, map[string]dbus.Variant{}
	await.Until(t, "the bus answers", func() bool { m.conn, _ = dbus.Connect("unix:path=" + busPath); return m.conn != nil })
	enqueue := func(verb string) func(string, string) (dbus.ObjectPath, *dbus.Error) {
		return func(name, mode string) (dbus.ObjectPath, *dbus.Error) {
			if name == "failover-order-db.service" && mode == "ignore-dependencies" {
				m.ordered.Store(false)
				return managerPath + "/job/2", nil
			}
			assert.Equal(t, verb == "start", m.ordered.Load(), "the order of a shutdown must be set before a start, and lifted before a stop")
			m.jobs <- verb + " " + name
			return managerPath + "/job/1", nil
		}
	}
	order := func(string, string, []systemdbus.Property, []systemdbus.PropertyCollection) (dbus.ObjectPath, *dbus.Error) {
		m.ordered.Store(true)
		return managerPath + "/job/2", nil
	}
	methods := map[string]any{"StartUnit": enqueue("start"), "StopUnit": enqueue("stop"), "StartTransientUnit": order}
	require.NoError(t, m.conn.ExportMethodTable(methods, managerPath, manager))
	require.NoError(t, m.conn.Export(m, managerPath+"/unit/db_2eservice", "org.freedesktop.DBus.Properties"))
	require.NoError(t, m.conn.Export(&m.part, managerPath+"/unit/part_2eservice", "org.freedesktop.DBus.Properties"))
	_, err := m.conn.RequestName("org.freedesktop.systemd1", 0)
	require.NoError(t, err)
	return m
}

func (m *mockUnit) GetAll(string) (map[string]dbus.Variant, *dbus.Error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.properties), nil
}

func (m *mockUnit) set(name string, value any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.properties[name] = dbus.MakeVariant(value)
}

func (m *mockSystemd) finish(job, state, result string, call func() error) error {
	done := await.Background(call)
	require.Equal(m.t, job, await.Recv(m.t, m.jobs))
	m.set("ActiveState", state)
	require.NoError(m.t, m.conn.Emit(managerPath, manager+".JobRemoved", uint32(1), dbus.ObjectPath(managerPath+"/job/1"), "db.service", result))
	return done()
}

func TestAUnitIsRunThroughItsJobs(t *testing.T) {
	t.Parallel()
	m, n := startSystemd(t), newNode(t)
	s := service("s", config.Resource{Unit: "db.service"})
	s.MonitorEvery = time.Millisecond
	g := n.group(s)
	start, stop := func() error { return g.Start(n.ctx, n.ctx, 1) }, func() error { return g.Stop(n.ctx) }

	m.set("ActiveState", "inactive")
	m.set("LoadState", "not-found")
	found, err := g.Probe(n.ctx)
	assert.Equal(t, Stopped, found)
	assert.ErrorContains(t, err, "not-found")
	m.set("LoadState", "loaded")
	m.set("UnitFileState", "enabled")
	problems := Check(n.ctx, s)
	require.Len(t, problems, 1)
	assert.ErrorContains(t, problems[0].Err, "systemctl disable db.service")
	m.set("UnitFileState", "disabled")
	m.set("After", []string{"basic.target", "failover.service"})
	_, err = g.Probe(n.ctx)
	assert.ErrorContains(t, err, "remove its After=failover.service")
	m.set("After", []string{"basic.target"})
	for id, want := range []Found{Stopped, Partly, Stopped} {
		m.set("Job", struct {
			ID   uint32
			Path dbus.ObjectPath
		}{uint32(id % 2), "/"})
		n.expect(want, g)
	}

	require.ErrorContains(t, m.finish("start db.service", "failed", "dependency", start), `"dependency"`)
	require.NoError(t, m.finish("stop db.service", "failed", "done", stop))
	require.NoError(t, m.finish("start db.service", "active", "done", start))
	n.expect(Running, g)
	m.set("SubState", "auto-restart")
	m.set("ActiveState", "activating")
	assert.EqualError(t, g.Watch(n.ctx), "the unit db.service is activating (auto-restart)")
	require.ErrorContains(t, m.finish("stop db.service", "deactivating", "timeout", stop), `"timeout"`)
	require.NoError(t, m.finish("stop db.service", "inactive", "done", stop))

	// A unit without a process stands for the parts that it starts.
	m.set("ConsistsOf", []string{"manual.service", "part.service"})
	m.set("Wants", []string{"part.service", "network.target"})
	m.part.set("ActiveState", "active")
	n.expect(Partly, g)
	require.NoError(t, m.finish("start db.service", "active", "done", start))
	m.part.set("ActiveState", "inactive")
	assert.ErrorContains(t, g.Watch(n.ctx), "the unit part.service is inactive")
	m.set("SubState", "running")
	m.part.set("ActiveState", "failed")
	n.expect(Running, g)
	m.set("SubState", "exited")
	assert.ErrorContains(t, g.Watch(n.ctx), "the unit part.service is failed")
	for _, c := range []struct {
		state string
		want  Found
	}{{"inactive", Partly}, {"active", Running}, {"inactive", Partly}, {"deactivating", Partly}} {
		m.part.set("ActiveState", c.state)
		n.expect(c.want, g)
	}
	stopping := await.Background(stop)
	require.NoError(t, m.finish("stop db.service", "inactive", "done", func() error { return nil }))
	assert.ErrorContains(t, m.finish("stop part.service", "inactive", "timeout", stopping), "journalctl -u part.service")
	m.part.set("ActiveState", "inactive")
	require.NoError(t, m.finish("stop db.service", "inactive", "done", stop))
}
