package locksoak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// Settings suit all soaks of locks. Nothing is granted while a ring forms, so the token
// timeout grows less than usual with the nodes. The token rests sooner, which saves CPU.
var Settings = map[string]string{"totem.token_coefficient": "200", "totem.seqno_unchanged_const": "3"}

// FenceCommand returns a shell command that fences a node, whose id the shell word
// gives. It leaves a file named for the node, and waits for the test to remove it.
func FenceCommand(dir, node string) string {
	return fmt.Sprintf(`f=$(mktemp %s/fence.%s.XXXXXX) && while [ -e $f ]; do sleep 0.05; done`, dir, node)
}

// StateDir returns the directory for the member on the node of that name.
func StateDir(dir, node string) string { return filepath.Join(dir, node+".state") }

// A Workload describes the programs.
type Workload struct {
	// Programs is as [faults.Host.Prepare]. The member leaves at SIGTERM, and the client calls [Work].
	Programs func(ctx context.Context, r *faults.Round, node *ipctest.Node) []*exec.Cmd
	// Fenced says that the members fence with [FenceCommand], and Guarded that they have guards too.
	Fenced, Guarded bool
	// Leaders says that the clients have the workers from [Leaders].
	Leaders bool
	// First is done to node 1 while it holds a lock, and must get it fenced.
	First []faults.Action
	// Missing, if not nil, names what the programs have yet to do. They work on until they have.
	Missing func([]Op) error
}

type round struct {
	*faults.Round
	Workload
	history
}

// Run is the work of a [faults.Soak].
func (w Workload) Run(base *faults.Round) {
	r := &round{Round: base, Workload: w}
	r.Unsettled = r.unsettled
	r.Keep("history", func() string { return list(r.ops) })
	var hosts []*faults.Host
	r.AfterStep = func(s faults.Step) {
		// A frozen member is left out only at a change of members, so another one leaves.
		if !s.Single && (s.Action == faults.ShortFreeze || s.Action == faults.LongFreeze) {
			hosts[int(s.Node)%len(hosts)].Do(faults.Leave)
		}
	}
	for _, n := range r.Nodes {
		hosts = append(hosts, r.host(n))
		r.Supervise(hosts[len(hosts)-1])
	}
	if w.Fenced {
		for _, h := range hosts {
			r.Go(func() { r.answerFences(h) })
		}
	}
	if w.First != nil {
		r.Settle()
		r.Until(func() error { return unless(r.holds(1, slowWorker), "node 1 holds no lock") })
		power := r.Nodes[0].Context()
		for _, a := range w.First {
			r.Do(faults.Step{Action: a, Node: 1})
		}
		r.Until(func() error { return unless(power.Err() != nil, "node 1 is not fenced") })
	}
	r.Inject()
	if w.Missing != nil {
		r.Until(func() error { return w.Missing(r.snapshot()) })
	}
	r.Stop()
	r.Fail(checkTwice(r.ops)) // A run that is stuck must still have been safe.
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (r *round) host(n *ipctest.Node) *faults.Host {
	h, boot := &faults.Host{Node: n, Guarded: r.Guarded}, n.Context()
	h.Prepare = func(ctx context.Context) (_ []*exec.Cmd, err error) {
		// A member's record of holders counts for one boot, but a test node keeps the machine's boot id.
		if power := n.Context(); power != boot {
			boot = power
			records, _ := filepath.Glob(filepath.Join(StateDir(r.Dir, n.Name()), "*", "holders.*"))
			for _, file := range records {
				err = errors.Join(err, os.Remove(file))
			}
		}
		return r.Programs(ctx, r.Round, n), err
	}
	h.Read = func(_ context.Context, output io.Reader) {
		r.Fail(r.read(n.ID(), output, func(op Op) {
			if op.Outcome == Lost {
				r.harm(n.ID(), "losses", "has lost "+op.Name)
			} else if op.Outcome == Done && op.From == 0 {
				r.Count("grants", 1)
			}
		}))
		r.harm(n.ID(), "ends of members", "has lost its member")
		now := faults.Now()
		if frozen := h.Frozen(); frozen != 0 && !r.Fenced { // Its locks may have passed on while it was frozen.
			r.died(n.ID(), frozen, now)
		} else {
			r.died(n.ID(), now, now)
		}
	}
	return h
}

// harm counts what must not happen to a healthy node.
func (r *round) harm(node ipc.NodeID, total, what string) {
	if r.Ctx.Err() == nil {
		r.Count(total, 1)
	}
	r.Fail(unless(!r.Healthy(node), "the healthy node %d %s", node, what))
}

// answerFences is a node's power switch. It leaves the node off until the others grant without
// it. A node that came back sooner would be fenced for its last death, and so on without end.
func (r *round) answerFences(h *faults.Host) {
	const longestOff = 6 * time.Second
	id := h.Node.ID()
	for since := int64(0); faults.Pause(r.Ctx, 100*time.Millisecond); {
		if files, _ := filepath.Glob(fmt.Sprintf("%s/fence.%d.*", r.Dir, id)); files != nil {
			r.harm(id, "fences", "is fenced")
			ended := h.Ended()
			r.Do(faults.Step{Action: faults.PowerOff, Node: id})
			<-ended
			since = faults.Now()
			for _, file := range files {
				r.Fail(os.Remove(file))
			}
		} else if since != 0 && (r.granted(since, func(Op) bool { return true }) || faults.Now()-since > int64(longestOff)) {
			since = 0
			r.Do(faults.Step{Action: faults.PowerOn, Node: id})
		}
	}
}

// unsettled wants grants on each node. It also wants exclusive ones, which a request that
// was cancelled and yet stayed would prevent.
func (r *round) unsettled(start time.Time, nodes []ipc.NodeID) (err error) {
	since := faults.Now() - int64(time.Since(start))
	for _, n := range nodes {
		err = errors.Join(err,
			unless(r.granted(since, func(op Op) bool { return op.Node == n }), "node %d is granted nothing", n),
			unless(!r.Leaders || r.holds(n, leader), "node %d does not lead", n))
	}
	for _, name := range quickNames {
		exclusive := func(op Op) bool { return op.Name == name && op.To == lock.Exclusive }
		err = errors.Join(err, unless(len(nodes) < len(r.Nodes) || r.granted(since, exclusive), "%s is not granted as exclusive", name))
	}
	return err
}

// checkTwice checks a history, and that the check would have found a fault in it.
func checkTwice(ops []Op) error {
	i := slices.IndexFunc(ops, func(op Op) bool { return op.Outcome == Done && op.To == lock.Exclusive && op.Name == quickNames[0] })
	if err := errors.Join(check(ops), unless(i >= 0, "nothing was granted as exclusive")); err != nil {
		return err
	}
	again := ops[i]
	double := Op{Name: again.Name, To: lock.Shared, Outcome: Done, Call: again.Return + 1, Return: again.Return + 2}
	again.From, again.Call, again.Return = 0, 1<<62, 1<<62+1
	return errors.Join(
		unless(check(append(slices.Clone(ops), double)) != nil, "the check has missed a double grant"),
		unless(check(append(slices.Clone(ops), again)) != nil, "the check has missed a token that does not rise"))
}
