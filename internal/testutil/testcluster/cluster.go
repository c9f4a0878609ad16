// Package testcluster starts the clusters of this module's own tests. It is
// ipctest with one switch: COROSYNC_TEST_TRANSPORT=socket puts every cluster on
// corosync's socket transport, unless the test chooses a transport itself.
package testcluster

import (
	"context"
	"fmt"
	"maps"
	"os"
	"testing"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	transportEnv = "COROSYNC_TEST_TRANSPORT"
	transportKey = "system.qb_ipc_type"
)

// SocketTransport reports whether clusters use the socket transport by default.
func SocketTransport() bool { return os.Getenv(transportEnv) == "socket" }

// Emulator returns the program that runs the test and its daemons, if they were built
// for another architecture.
func Emulator() string { return os.Getenv("COROSYNC_TEST_EMULATOR") }

// NeedsCorosync skips the test under -short, with which make quick runs.
func NeedsCorosync(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short leaves out the tests that need corosync")
	}
}

// Start is [ipctest.Start] on the chosen transport. Under -short it starts only
// simulated clusters, and on the socket transport, which the simulator lacks, only real ones.
func Start(tb testing.TB, cfg *ipctest.Config) *ipctest.Cluster {
	tb.Helper()
	if cfg == nil || !cfg.Simulated {
		NeedsCorosync(tb)
	} else if SocketTransport() {
		tb.Skip("the simulator has no socket transport")
	}
	cfg, err := withTransport(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	c := ipctest.Start(tb, cfg)
	register(c)
	return c
}

// Stable returns the configuration for tests without faults, whose ring must hold on a busy machine.
func Stable(nodes int) *ipctest.Config {
	return &ipctest.Config{Nodes: nodes, Settings: map[string]string{"totem.token": "10000"}}
}

// Simulate starts a simulated cluster. Its token timeout, and so a lock's lease, does not grow with its size.
func Simulate(tb testing.TB, nodes int) *ipctest.Cluster {
	tb.Helper()
	return Start(tb, &ipctest.Config{Nodes: nodes, Simulated: true, Settings: map[string]string{"totem.token_coefficient": "0"}})
}

// Patient returns a node's configuration, with which a busy machine is no stall.
func Patient(n *ipctest.Node) ipc.Config {
	cfg := *n.IPC()
	cfg.StallTimeout = await.Timeout
	return cfg
}

// Unprobed is like [Patient], but the client makes no connection for the probe either.
func Unprobed(n *ipctest.Node) ipc.Config {
	cfg := *n.IPC()
	cfg.StallTimeout = -1
	return cfg
}

// LogOf gives a client's configuration a logger, and returns what that logs.
func LogOf(cfg *ipc.Config) *await.Log {
	log := new(await.Log)
	cfg.Logger = log.Logger()
	return log
}

// New is [ipctest.New] on the chosen transport.
func New(ctx context.Context, cfg *ipctest.Config) (*ipctest.Cluster, error) {
	cfg, err := withTransport(cfg)
	if err != nil {
		return nil, err
	}
	c, err := ipctest.New(ctx, cfg)
	if err != nil {
		return nil, err
	}
	register(c)
	return c, nil
}

func withTransport(cfg *ipctest.Config) (*ipctest.Config, error) {
	transport := os.Getenv(transportEnv)
	switch transport {
	case "":
		return cfg, nil
	case "shm", "socket":
	default:
		return nil, fmt.Errorf("%s is %q: want shm or socket", transportEnv, transport)
	}

	var out ipctest.Config
	if cfg != nil {
		out = *cfg
	}
	settings := map[string]string{transportKey: transport}
	maps.Copy(settings, out.Settings)
	out.Settings = settings
	return &out, nil
}
