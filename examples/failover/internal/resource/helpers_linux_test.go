package resource

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

const inside, asDaemon, ownNetwork = "RESOURCE_TEST_INSIDE", "RESOURCE_TEST_DAEMON", "RESOURCE_TEST_OWN_NETWORK"

// setUp hides the machine's /run, with its system bus. The real su does not work in a user namespace.
const setUp = `set -e
mount -t tmpfs none /run
mkdir -p /run/ocf/resource.d
ln -s /usr/lib/ocf/lib /run/ocf
ln -s /usr/lib/ocf/resource.d/heartbeat "$PWD/../../testdata/resource.d/test" /run/ocf/resource.d
printf '#!/bin/sh\nwhile [ "$1" != -c ]; do shift; done\nexec sh "$@"\n' >/run/su
chmod +x /run/su
mount --bind /run/su "$(command -v su)"
ip link set lo up
exec "$@"`

// TestMain runs the tests in namespaces of their own, and there as pid 1.
func TestMain(m *testing.M) {
	RunGuard("test")
	switch {
	case os.Getenv(asDaemon) != "":
		runDaemon()
	case os.Getenv(inside) != "":
		_ = flag.Set("test.parallel", "8") // They mostly wait. The command line is parsed later, and overrides this.
		os.Exit(m.Run())
	}
	cmd := exec.Command("unshare", append([]string{"--user", "--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc",
		"sh", "-c", setUp, "sh"}, os.Args...)...)
	cmd.Env = append(os.Environ(), inside+"=1", "OCF_ROOT=/run/ocf", "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+busPath, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// A node is a host with a long lease, and a directory for the fake agent.
type node struct {
	*Host
	t    *testing.T
	ctx  context.Context
	dir  string
	logs *await.Log
}

func newNode(t *testing.T) *node {
	n := &node{t: t, ctx: await.Context(t), dir: t.TempDir(), logs: new(await.Log)}
	var err error
	n.Host, err = NewHost(n.dir, n.logs.Logger())
	require.NoError(t, err)
	t.Cleanup(n.Close)
	n.Renew(time.Now().Add(time.Hour))
	return n
}

func service(name string, resources ...config.Resource) *config.Service {
	return &config.Service{Name: name, Resources: resources, MonitorEvery: time.Hour, Grace: time.Hour}
}

func (n *node) group(s *config.Service) *Group {
	g := n.NewGroup(s)
	n.t.Cleanup(g.Close)
	return g
}

func (n *node) started(s *config.Service) *Group {
	g := n.group(s)
	require.NoError(n.t, g.Start(n.ctx, n.ctx, 7))
	return g
}

func (n *node) expect(want Found, g *Group) {
	n.t.Helper()
	found, err := g.Probe(n.ctx)
	require.NoError(n.t, err)
	require.Equal(n.t, want, found)
}

func (n *node) fake(id string) config.Resource {
	return config.Resource{Agent: "ocf:test:Fake", Params: map[string]string{"dir": n.dir, "id": id}}
}

func stock(name string, params ...string) config.Resource {
	r := config.Resource{Agent: "ocf:heartbeat:" + name, Params: map[string]string{}}
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		r.Params[name] = value
	}
	return r
}

func shell(script string) config.Resource {
	return config.Resource{Command: []string{"sh", "-c", script}}
}

// file returns the path of one of the fake agent's files.
func (n *node) file(kind, rest string) string {
	host, _ := os.Hostname()
	return filepath.Join(n.dir, kind+"."+host+"."+rest)
}

func (n *node) set(kind, rest, text string) {
	require.NoError(n.t, os.WriteFile(n.file(kind, rest), []byte(text+"\n"), 0o600))
}

func (n *node) unset(kind, rest string) { require.NoError(n.t, os.Remove(n.file(kind, rest))) }

func read(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

// actions returns the fake agent's starts and stops.
func (n *node) actions() string {
	host, _ := os.Hostname()
	return strings.NewReplacer("\n"+host+" ", ", ", host+" ", "").Replace(read(n.dir, "log"))
}

func sh(t *testing.T, script string) string {
	t.Helper()
	return testenv.Run(t, exec.Command("sh", "-ec", script))
}

// wired runs a test again, beside the others, in a process with a network of its own. Only there does
// it return true. That network has eth0, with the node's own addresses, and its other end, peer.
func wired(t *testing.T) bool {
	if os.Getenv(ownNetwork) == "" {
		t.Parallel()
		cmd := exec.Command("unshare", "--net", os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		cmd.Env = append(os.Environ(), ownNetwork+"=1")
		require.Contains(t, testenv.Run(t, cmd), "--- PASS: "+t.Name()+" ")
		return false
	}
	sh(t, `ip link set lo up; ip link add eth0 type veth peer name peer; ip link set eth0 up; ip link set peer up
		ip addr add 10.77.0.1/24 dev eth0; ip addr add fd77::1/64 dev eth0 nodad`)
	awaitCarrier(t)
	return true
}

func awaitCarrier(t *testing.T) {
	await.Until(t, "eth0 is up", func() bool { return strings.Contains(sh(t, "ip link show eth0"), "state UP") })
}

func shown(t *testing.T, ip string) string { return sh(t, "ip -o addr show to "+ip) }
