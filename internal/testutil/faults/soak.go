// Package faults is the driver of all soaks. It puts real clusters through random
// faults that a seed decides, while a workload runs on them and judges what it sees.
//
// The seed repeats the faults and their timing, but not the scheduling of the
// daemons and their clients.
package faults

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/qdevice"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var total = flag.Int("faults", 0, "how many faults each soak gets; 0 is the short form")

// SeedEnv is the environment variable that gives [Seed] its value.
const SeedEnv = "COROSYNC_TEST_SEED"

// Seed returns the seed that the environment gives, or else a random one.
func Seed(tb testing.TB) uint64 {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv(SeedEnv), fmt.Sprint(rand.Uint32())), 10, 64)
	require.NoError(tb, err, SeedEnv)
	return seed
}

// A Soak is a workload, and the clusters and faults that suit it.
type Soak struct {
	// Nodes lists the sizes of the clusters, which the rounds take in turn. A cluster of
	// two has a quorum device. The Settings are as in [ipctest.Config].
	Nodes    []int
	Settings map[string]string
	// Start, if set, starts each cluster in place of that. Any further nodes run no corosync.
	Start func(t *testing.T, nodes int) *ipctest.Cluster
	// Kinds lists the faults to draw from. The short form is one round with those in Short.
	Kinds, Short []Action
	// RoundFaults is the most that one cluster gets, by default 25. Short rounds keep a
	// history small, and a failure quick to repeat.
	RoundFaults int
	// MeanGap is as in [Config], and by default 3 s. The short form has its own.
	MeanGap time.Duration
	// Singly has two thirds of each round's faults come one at a time. See [Round.Healthy].
	Singly bool
	// Work starts the workload, calls [Round.Inject] and [Round.Stop], and checks the history.
	Work func(*Round)
}

// Run spreads the faults of the flag -faults over rounds, of which -parallel run at a
// time. It logs the totals after each, and a round that fails does not stop the others.
func (s Soak) Run(t *testing.T) {
	var (
		mu     sync.Mutex
		totals = map[string]int{}
	)
	seed, most := Seed(t), cmp.Or(s.RoundFaults, 25)
	for done := 0; done == 0 || done < *total; done, seed = done+most, seed+1 {
		seed, count := seed, min(most, *total-done)
		t.Run(fmt.Sprintf("nodes=%d,seed=%d", s.size(seed), seed), func(t *testing.T) {
			t.Parallel()
			counts := map[string]int{"rounds": 1}
			defer func() {
				if t.Failed() {
					counts["failed rounds"]++
					t.Logf("to repeat this round, give it %s=%d and -faults %d", SeedEnv, seed, count)
				}
				mu.Lock()
				defer mu.Unlock()
				var list []string
				for what, n := range counts {
					totals[what] += n
				}
				for _, what := range slices.Sorted(maps.Keys(totals)) {
					list = append(list, fmt.Sprint(what, " ", totals[what]))
				}
				t.Log("so far:", strings.Join(list, ", "))
			}()
			assert.NoError(t, s.Round(t, seed, count, counts))
		})
	}
}

func (s Soak) size(seed uint64) int { return s.Nodes[seed%uint64(len(s.Nodes))] }

// Round runs one round with that many faults, adds to counts, and returns what went wrong.
// If the test fails, the faults and all logs stay in a directory.
func (s Soak) Round(t *testing.T, seed uint64, faults int, counts map[string]int) error {
	r := &Round{T: t, Seed: seed, counts: counts, open: map[ipc.NodeID]Action{}, hosts: map[ipc.NodeID]*Host{}, evidence: map[string]func() string{}}
	r.plan = Config{Seed: seed, Faults: faults, Kinds: s.Kinds, MeanGap: cmp.Or(s.MeanGap, 3*time.Second)}
	if faults == 0 {
		r.plan = Config{Seed: seed, Faults: len(s.Short), Kinds: s.Short, MeanGap: 1500 * time.Millisecond}
	}
	if s.Singly {
		r.plan.Single = r.plan.Faults * 2 / 3
	}
	switch {
	case s.Start != nil:
		r.Cluster = s.Start(t, s.size(seed))
	case s.size(seed) == 2:
		settings := map[string]string{"quorum.device.timeout": "2000", "quorum.device.sync_timeout": "4000"}
		maps.Copy(settings, s.Settings)
		r.device = qdevice.Start(t, settings)
		r.Cluster = r.device.Cluster
	default:
		r.Cluster = testcluster.Start(t, &ipctest.Config{Nodes: s.size(seed), Settings: s.Settings})
	}
	r.Nodes = r.Cluster.Nodes()[:s.size(seed)]
	r.Keep("faults", func() string { return r.Log().String() })
	for _, n := range r.Nodes {
		r.ids = append(r.ids, n.ID())
		r.Keep(n.Name()+".corosync", n.Log)
	}
	var err error
	r.Dir, err = os.MkdirTemp("", "soak") // Its name is short enough for sockets.
	require.NoError(t, err)
	t.Cleanup(func() {
		if !t.Failed() {
			assert.NoError(t, os.RemoveAll(r.Dir))
			return
		}
		for name, text := range r.evidence {
			assert.NoError(t, os.WriteFile(filepath.Join(r.Dir, name), []byte(text()), 0o644))
		}
		t.Logf("the history and the logs are in %s, and the faults were:\n%v", r.Dir, r.Log())
	})
	r.Ctx, r.cancel = context.WithCancel(t.Context())
	defer r.Stop()
	s.Work(r)
	r.Stop()
	return errors.Join(r.failures...)
}
