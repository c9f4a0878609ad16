package replica

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/ipc"
)

// A Replica is this node's copy of a replicated state. Its methods are safe for
// concurrent use.
type Replica struct {
	dir     *store.Dir
	group   *cpg.Group
	applier *apply.Applier
	// typed is true if the Machine is that of a State.
	typed bool

	// ctx ends with the core, which stops the workers. done is closed after them.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	done    chan struct{}
	logger  *slog.Logger

	// Each queue has one worker, which alone waits for its part of the outside world.
	calls   queue[*core.Call]
	frames  queue[[]byte]
	updates queue[*format.Update]
	tasks   queue[*apply.Task]
	images  queue[*apply.Task]
	ops     queue[*store.Op]

	// logChecked belongs to the worker of the updates.
	logChecked time.Time

	// waking counts the callers whose call is finished, and who have not run since.
	waking atomic.Int32

	mu          sync.Mutex // It is never held across a wait.
	core        *core.Core
	unsentBytes int
	syncs       uint64
	syncTime    time.Duration
}

// Apply has every replica apply a command, and returns the result of this node's Machine.
// If the error is nil, the command is on the disks of a majority, and has been applied
// here. No replica applies it twice. Apply does not keep command.
//
// Apply waits through elections and outages until ctx ends. The error then says what it
// was waiting for. It wraps [ipc.ErrNotSent] if the command will never be applied, and
// [ipc.ErrUnconfirmed] if it may be, even later. Calling Apply again makes a new command.
// One that is longer than [MaxCommandBytes] gives [ipc.ErrTooLarge].
//
// Concurrent calls share their messages and syncs, so many callers get far more done than one.
func (r *Replica) Apply(ctx context.Context, command []byte) ([]byte, error) {
	if r != nil && r.typed {
		return nil, opError("apply", fmt.Errorf("%w: %w: a State takes its commands through Do", ipc.ErrNotSent, ipc.ErrInvalid))
	}
	return r.apply(ctx, command)
}

func (r *Replica) apply(ctx context.Context, command []byte) ([]byte, error) {
	if len(command) > MaxCommandBytes {
		return nil, opError("apply", fmt.Errorf("%w: %w: the command has %d bytes, and the limit is %d; split it into several",
			ipc.ErrNotSent, ipc.ErrTooLarge, len(command), MaxCommandBytes))
	}
	call := &core.Call{Kind: core.Apply, Command: command}
	err := r.call(ctx, call)
	return call.Result, opError("apply", err)
}

// Barrier waits until the Machine has every command that was committed before the call.
// A read that follows it is linearizable. It needs a majority, but writes nothing.
func (r *Replica) Barrier(ctx context.Context) error {
	return opError("barrier", r.call(ctx, &core.Call{Kind: core.Barrier}))
}

// WaitVoter waits until this replica is a voter, has caught up, and has taken part in a
// commit. In a rolling restart, the next node may be stopped then.
func (r *Replica) WaitVoter(ctx context.Context) error {
	return opError("wait for the vote", r.call(ctx, &core.Call{Kind: core.WaitVoter}))
}

// Bootstrap begins a new cluster whose [Config.Voters] are fewer than corosync's nodes. Empty
// directories on those few do not show that there is no cluster on the others, so this is for
// an operator to ask for, once, on any of the voters. It waits as WaitVoter does.
//
// The error wraps [io/fs.ErrExist] if the cluster had begun before this replica was opened.
// Do not call it at every start, since a replaced disk could then begin a second cluster.
func (r *Replica) Bootstrap(ctx context.Context) error {
	return opError("bootstrap", r.call(ctx, &core.Call{Kind: core.Bootstrap}))
}

// AddVoter makes a node a voter. It waits until a replica runs there and has caught up,
// and does nothing if the node is a voter already. It may be called on any node, the new
// one too. After an error that wraps [ipc.ErrUnconfirmed], the change may still come about.
func (r *Replica) AddVoter(ctx context.Context, node ipc.NodeID) error {
	return opError("add a voter", r.change(ctx, core.AddVoter, node))
}

// RemoveVoter takes a node's vote away, whether or not the node is up, and does nothing
// if it has none. It waits until a majority of the remaining voters is present, and
// refuses to remove the last. The node's replica ends with [ErrRemoved].
// After an error that wraps [ipc.ErrUnconfirmed], the change may still come about.
func (r *Replica) RemoveVoter(ctx context.Context, node ipc.NodeID) error {
	return opError("remove a voter", r.change(ctx, core.RemoveVoter, node))
}

func (r *Replica) change(ctx context.Context, kind core.Kind, node ipc.NodeID) error {
	if node == 0 {
		return fmt.Errorf("%w: %w: no node has the id 0", ipc.ErrNotSent, ipc.ErrInvalid)
	}
	return r.call(ctx, &core.Call{Kind: kind, Node: node})
}

var errZeroValue = fmt.Errorf("%w: the Replica is not from Open", ipc.ErrInvalid)

func (r *Replica) call(ctx context.Context, call *core.Call) error {
	switch {
	case r == nil || r.core == nil:
		return fmt.Errorf("%w: %w", ipc.ErrNotSent, errZeroValue)
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %w", ipc.ErrNotSent, ctx.Err())
	}
	call.Done = make(chan struct{})
	r.submit(call)
	select {
	case <-call.Done:
	case <-ctx.Done():
		r.input(func() {
			r.startCalls()
			r.core.Cancel(call, ctx.Err())
		})
		<-call.Done
	}
	r.waking.Add(-1)
	return call.Err
}

// Close stops the replica and unlocks its directory. The node stays a voter. Calls under
// way fail with [ipc.ErrClosed]. Close waits for the Machine's current call, so the Machine
// must not call it. It may be called again, from any goroutine, and returns nil.
func (r *Replica) Close() error {
	if r == nil || r.core == nil {
		return opError("close", errZeroValue)
	}
	r.end(ipc.ErrClosed)
	<-r.done
	return nil
}

// Done returns a channel that is closed when the replica has ended for good: after Close,
// when its disk or its Machine has failed, or with [ErrDamaged], [ErrDiverged],
// [ErrForeign] or [ErrRemoved]. The Machine is not called any more, and the directory is unlocked.
//
// A loss of the majority does not end it. A loss of corosync does so only if it ends a
// [cpg.Group] too, as with [ipc.Config.GiveUpAfter].
func (r *Replica) Done() <-chan struct{} {
	if r == nil || r.core == nil {
		done := make(chan struct{})
		close(done)
		return done
	}
	return r.done
}

// Err returns nil until Done is closed, and then the reason for the end.
func (r *Replica) Err() error {
	if r == nil || r.core == nil {
		return opError("run", errZeroValue)
	}
	select {
	case <-r.done:
		return opError("run", r.core.Err())
	default:
		return nil
	}
}
