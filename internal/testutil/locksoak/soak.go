package locksoak

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// Config describes a soak.
type Config struct {
	Nodes int
	// Programs prepares a node's commands. The first is the member, which leaves at
	// SIGTERM and fences with [FenceCommand]. The last calls [Work]. All nodes share dir.
	Programs func(ctx context.Context, node *ipctest.Node, dir string) []*exec.Cmd
	// First is done to node 1 while it holds a lock, and must get it fenced.
	First []faults.Action
	// Faults follow that.
	Faults faults.Config
	// Enough, if not nil, says whether the programs have done all that they should.
	// They work on after the faults until it holds.
	Enough func(*History) bool
}

type soak struct {
	t        *testing.T
	cfg      Config
	dir      string
	driver   *faults.Driver
	hosts    []*host
	history  History
	faulting atomic.Bool // The hosts may cause faults of their own.
}

func anyOp(Op) bool { return true }

// Run runs a soak, checks its history, and returns it.
func Run(t *testing.T, cfg Config) *History {
	dir, err := os.MkdirTemp("", "soak") // Its name is short enough for sockets.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	// Nothing is granted while a ring forms, so five nodes get a shorter token timeout than usual.
	c := testcluster.Start(t, &ipctest.Config{Nodes: cfg.Nodes, Settings: map[string]string{"totem.token_coefficient": "200"}})
	s := &soak{t: t, cfg: cfg, dir: dir, driver: faults.NewDriver(c)}
	s.driver.Programs = s.signal
	for _, n := range c.Nodes() {
		s.hosts = append(s.hosts, &host{soak: s, node: n})
	}
	defer func() {
		if t.Failed() {
			t.Log(s.driver.Log())
		}
	}()
	defer func() { requireLinearizable(t, s.history.ops) }() // A run that is stuck must still have been safe.
	s.run()

	taken := map[faults.Action]int{}
	for _, e := range s.driver.Log() {
		if e.Action.IsFault() {
			taken[e.Action]++
		}
	}
	t.Logf("%d grants under these faults: %v", s.history.Count(func(op Op) bool { return op.From == 0 && op.Outcome == Done }), taken)
	return &s.history
}

func (s *soak) run() {
	ctx, stop := context.WithCancel(s.t.Context())
	var hosts sync.WaitGroup
	defer await.Return(s.t, hosts.Wait)
	defer stop()
	for _, h := range s.hosts {
		hosts.Go(func() { h.run(ctx) })
	}
	s.awaitGrants()

	first := s.hosts[0]
	s.until("node 1 holds a lock", func() bool { return first.running.Load().recorder.holds(slowWorker) })
	power := first.node.Context()
	for _, a := range s.cfg.First {
		first.do(ctx, a)
	}
	s.until("node 1 is fenced", func() bool { return power.Err() != nil })

	s.faulting.Store(true)
	require.NoError(s.t, s.driver.Run(ctx, s.cfg.Faults))
	s.faulting.Store(false)
	s.awaitGrants()
	if s.cfg.Enough != nil {
		s.until("the programs have done enough", func() bool { return s.cfg.Enough(&s.history) })
	}
}

// until is [await.Until] that gives up when a program has failed.
func (s *soak) until(what string, holds func() bool) {
	await.Until(s.t, what, func() bool { return s.t.Failed() || holds() })
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// awaitGrants waits until all nodes are granted locks. It also waits for exclusive
// grants, which a request that was cancelled and yet stayed would prevent.
func (s *soak) awaitGrants() {
	since := Now()
	s.until("locks are granted", func() bool { return s.history.grantsSince(since, anyOp) > 100 })
	for _, h := range s.hosts {
		s.until(h.node.Name()+" is granted a lock", func() bool {
			return s.history.grantsSince(since, func(op Op) bool { return op.Node == h.node.ID() }) > 0
		})
	}
	for _, name := range quickNames {
		s.until(name+" is granted as exclusive", func() bool {
			return s.history.grantsSince(since, func(op Op) bool { return op.Name == name && op.To == lock.Exclusive }) > 0
		})
	}
}

// signal freezes or thaws a node's programs. They may have just ended, so it ignores errors.
func (s *soak) signal(step faults.Step) {
	i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.node.ID() == step.Node })
	p := s.hosts[i].running.Load()
	switch step.Action {
	case faults.Thaw:
		_ = p.member.Signal(syscall.SIGCONT)
		_ = p.client.Signal(syscall.SIGCONT)
	case faults.ClientFreeze:
		_ = p.client.Signal(syscall.SIGSTOP)
	default:
		_ = p.member.Signal(syscall.SIGSTOP)
		// A frozen member is noticed only at a change of members, so another one leaves.
		_ = s.hosts[(i+1)%len(s.hosts)].running.Load().member.Signal(syscall.SIGTERM)
	}
}

// requireLinearizable checks a history, and that the check would have found a
// fault in it.
func requireLinearizable(t *testing.T, ops []Op) {
	require.NoError(t, check(ops))

	i := slices.IndexFunc(ops, func(op Op) bool { return op.Outcome == Done && op.To == lock.Exclusive })
	require.GreaterOrEqual(t, i, 0)
	held := ops[i]
	double := Op{Name: held.Name, To: lock.Shared, Outcome: Done, Call: held.Return + 1, Return: held.Return + 2}
	assert.Error(t, check(append(slices.Clone(ops), double)), "a double grant")
	held.From, held.Call, held.Return = 0, 1<<62, 1<<62+1
	assert.Error(t, check(append(slices.Clone(ops), held)), "a token that does not rise")
}
