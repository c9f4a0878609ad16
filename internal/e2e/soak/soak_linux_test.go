package soak_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/e2e/soak"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var soakFaults = flag.Int("faults", 0, "the number of faults for TestSoak")

// roundFaults is how many faults one cluster of a soak gets. Short rounds keep
// a history small, and a failure quick to repeat.
const roundFaults = 25

func TestSoak(t *testing.T) {
	if *soakFaults <= 0 {
		t.Skip("run by make soak")
	}
	seed := faults.Seed(t)
	for left := *soakFaults; left > 0; left, seed = left-roundFaults, seed+1 {
		cfg := faults.Config{Seed: seed, Faults: min(left, roundFaults)}
		t.Run(fmt.Sprint("seed=", cfg.Seed), func(t *testing.T) {
			t.Parallel()
			t.Logf("to repeat this round: make soak SEED=%d FAULTS=%d", cfg.Seed, cfg.Faults)
			runSoak(t, cfg)
		})
	}
}

// runSoak fails the test unless the run keeps every property.
func runSoak(t *testing.T, cfg faults.Config) *soak.History {
	t.Helper()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 3 + int(cfg.Seed%3), Settings: map[string]string{
		"totem.token_coefficient":     "0", // so that more faults are noticed before they end
		"totem.seqno_unchanged_const": "3", // the token rests sooner, which saves CPU

		"logging.logger_subsys.0.subsys": "TOTEM", // for Client.ApplyDaemonLog
		"logging.logger_subsys.0.debug":  "on",
	}})
	h, err := soak.Run(t.Context(), cluster, cfg)
	require.NotNil(t, h, "%v", err)
	t.Log(h.Summary())
	assert.NoError(t, err)
	violations := soak.Check(h)
	for _, v := range violations[:min(len(violations), 20)] {
		t.Error(v)
	}
	if t.Failed() {
		t.Fatalf("%d violations under these faults:\n%vThe history and the daemons' logs are in %s",
			len(violations), h.Faults, saveEvidence(t, h, cluster))
	}
	return h
}

// saveEvidence writes the evidence to a directory that outlives the test.
func saveEvidence(t *testing.T, h *soak.History, cluster *ipctest.Cluster) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "soak")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "history"), []byte(h.Timeline()), 0o644))
	for _, n := range cluster.Nodes() {
		require.NoError(t, os.WriteFile(filepath.Join(dir, n.Name()+".log"), []byte(n.Log()), 0o644))
	}
	return dir
}
