package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var soakFaults = flag.Int("faults", 0, "how many faults each soak test draws; 0 is the short form")

// roundFaults is the most that one cluster gets, since porcupine's memory grows with the
// square of a history's length.
const roundFaults = 12

func longPlan(seed uint64, count int) faults.Config {
	return faults.Config{Seed: seed, Faults: count, Kinds: append(faults.DaemonFaults(), faults.ShortFreeze, faults.LongFreeze, faults.PowerOff)}
}

func TestSoakHistoriesAreLinearizableAndHaveEachCommandOnce(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	for _, nodes := range []int{3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			seed := faults.Seed(t)
			if *soakFaults == 0 {
				kinds := []faults.Action{faults.LongFreeze, faults.Kill, faults.Partition}
				require.NoError(t, runSoak(t, self, nodes, faults.Config{Seed: seed, Kinds: kinds, Faults: len(kinds), MeanGap: time.Second}))
			}
			for done := 0; done < *soakFaults; done += roundFaults {
				t.Run(fmt.Sprint("from fault ", done), func(t *testing.T) {
					require.NoError(t, runSoak(t, self, nodes, longPlan(seed+uint64(done), min(roundFaults, *soakFaults-done))))
				})
			}
		})
	}
}

// A soak is a real cluster with a member on each node.
type soak struct {
	// ctx ends at the first failure, which is its cause.
	ctx     context.Context
	fail    context.CancelCauseFunc
	cluster *ipctest.Cluster
	driver  *faults.Driver
	hosts   []*host
	random  *rand.Rand

	mu      sync.Mutex
	reports []report
	counts  map[string]int
}

// runSoak returns an error if the program, as a member, breaks a promise.
func runSoak(t *testing.T, program string, nodes int, plan faults.Config) (err error) {
	s := &soak{cluster: testcluster.Start(t, &ipctest.Config{Nodes: nodes}), random: rand.New(rand.NewPCG(plan.Seed, 1)), counts: map[string]int{}}
	s.ctx, s.fail = context.WithCancelCause(t.Context())
	s.driver = faults.NewDriver(s.cluster)
	s.driver.Programs = func(step faults.Step) { s.hosts[step.Node-1].freeze(step.Action != faults.Thaw) }
	var running sync.WaitGroup
	defer func() {
		s.fail(nil)
		running.Wait()
		t.Log(s.counts)
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(s.driver.Log())
				for _, h := range s.hosts {
					t.Logf("the members of node %d wrote:\n%s", h.node.ID(), &h.output)
				}
			}
		})
	}()
	for _, node := range s.cluster.Nodes() {
		h := &host{soak: s, node: node, program: program, dir: filepath.Join(t.TempDir(), "replica")}
		s.hosts = append(s.hosts, h)
		running.Go(h.run)
	}
	running.Go(s.repeatProposals)
	s.awaitVoters()

	var faulting sync.WaitGroup
	planned, planDone := context.WithCancel(s.ctx)
	faulting.Go(func() { s.harm(planned) })
	s.check(s.driver.Run(s.ctx, plan))
	planDone()
	faulting.Wait()
	s.check(s.driver.Recover(s.ctx))
	s.awaitVoters()
	s.killEverything()
	s.awaitVoters()

	for _, h := range s.hosts {
		h.finish()
	}
	s.until("every member has reported its list", func() bool { return s.count(theFinal, 0) == nodes })
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	require.Positive(t, s.counts[applied])
	require.Positive(t, s.counts[read])
	return checkHistory(s.reports)
}

func (s *soak) check(err error) {
	if err != nil {
		s.fail(err)
	}
}

// count adds to a counter, and returns it.
func (s *soak) count(what string, more int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what] += more
	return s.counts[what]
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (s *soak) until(what string, holds func() bool) {
	for start := time.Now(); !holds() && pause(s.ctx, 10*time.Millisecond); {
		if time.Since(start) > await.Timeout {
			s.fail(fmt.Errorf("still waiting until %s", what))
		}
	}
}

func (s *soak) awaitVoters() {
	s.until("all members vote", func() bool { return !slices.ContainsFunc(s.hosts, func(h *host) bool { return !h.votes() }) })
	commands := s.count(applied, 0)
	s.until("commands are applied", func() bool { return s.count(applied, 0) > commands+10 })
}

// harm kills members and wipes their directories, beside the faults of the plan. As the
// manual says, a directory is wiped only when the last new one has its vote.
func (s *soak) harm(ctx context.Context) {
	var wiped *host
	for {
		switch h := s.hosts[s.random.IntN(len(s.hosts))]; {
		case wiped == nil || wiped.votes() && s.random.IntN(2) == 0:
			wiped = h
			h.kill(true)
			s.count("wipes", 1)
		case s.random.IntN(3) == 0:
			s.killMembers()
		default:
			h.kill(false)
			s.count("kills of one member", 1)
		}
		if !pause(ctx, time.Duration(s.random.Int64N(int64(5*time.Second)))) {
			return
		}
	}
}

func (s *soak) killMembers() {
	for _, h := range s.hosts {
		h.kill(false)
	}
	s.count("kills of all members", 1)
}

// killEverything ends all members, and then all daemons.
func (s *soak) killEverything() {
	s.killMembers()
	for _, action := range []faults.Action{faults.PowerOff, faults.PowerOn} {
		for _, h := range s.hosts {
			s.check(s.driver.Do(s.ctx, faults.Step{Action: action, Node: h.node.ID()}))
		}
	}
}

// repeatProposals sends old commands to the group again. Members do that too, but
// hardly ever with a snapshot between the two tries.
func (s *soak) repeatProposals() {
	var old [][]byte
	for node := s.cluster.Node(1); pause(s.ctx, 10*time.Millisecond); {
		powered, cancel := context.WithCancel(s.ctx)
		context.AfterFunc(node.Context(), cancel)
		if g, err := cpg.Join(powered, "replica/soak", &cpg.Config{IPC: *node.IPC()}); err == nil {
			for e, err := range g.Events(powered) {
				if err != nil || e.From == g.Self() {
					continue
				}
				if frame := proposalIn(e.Data); frame != nil {
					if old = append(old, frame); len(old)%10 == 0 && g.Send(powered, old[rand.IntN(len(old))]) == nil {
						s.count("repeated proposals", 1)
					}
				}
			}
			_ = g.Close()
		}
		cancel()
	}
}

// proposalIn returns a frame that has only a frame's proposal, or nil if that has none.
func proposalIn(frame []byte) []byte {
	d := &varint.Decoder{Rest: frame}
	header, _ := format.ReadHeader(d)
	for header.From = (format.Session{Replica: 1}); len(d.Rest) > 0; {
		r, m := format.ReadRecord(d), new(pb.Message)
		body := &varint.Decoder{Rest: r.Body}
		if format.ReadPosition(body); r.Kind == format.KindRaft && proto.Unmarshal(body.Rest, m) == nil && m.GetType() == pb.MsgProp {
			return r.Append(header.Append(nil))
		}
	}
	return nil
}
