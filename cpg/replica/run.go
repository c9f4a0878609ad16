package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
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

const (
	tickInterval = 100 * time.Millisecond
	// maxUnsentBytes bounds the frames that wait for corosync. Further ones are dropped.
	maxUnsentBytes = 16 << 20
	// maxEvents is how many of the group's events share one Flush.
	maxEvents = 64
	// maxYields bounds the wait for callers whose thread does not get to run.
	maxYields = 1000
	// maxNotes and logPatience bound what a log handler that blocks can hold up.
	maxNotes    = 256
	logPatience = 100 * time.Millisecond
)

// A Replica is this node's copy of a replicated state. Its methods are safe for
// concurrent use.
type Replica struct {
	dir     *store.Dir
	group   *cpg.Group
	applier *apply.Applier

	// ctx ends with the core, which stops the workers. done is closed after them.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	done    chan struct{}
	notes   chan string

	// Each queue has one worker, which alone waits for its part of the outside world.
	calls   queue[*core.Call]
	frames  queue[[]byte]
	updates queue[*format.Update]
	tasks   queue[*apply.Task]
	images  queue[*apply.Task]
	ops     queue[*store.Op]

	// waking counts the callers whose call is finished, and who have not run since.
	waking atomic.Int32

	mu          sync.Mutex // It is never held across a wait.
	core        *core.Core
	unsentBytes int
}

func newReplica(dir *store.Dir) *Replica {
	r := &Replica{dir: dir, done: make(chan struct{}), notes: make(chan string, maxNotes)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *Replica) start(logger *slog.Logger) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	r.calls.init()
	serve(r, &r.frames, r.send)
	serve(r, &r.updates, each(r, r.write))
	serve(r, &r.tasks, each(r, r.runTask))
	serve(r, &r.images, each(r, r.save))
	serve(r, &r.ops, each(r, r.do))
	r.workers.Go(r.read)

	logged := make(chan struct{})
	go func() {
		defer close(logged)
		for note := range r.notes {
			logger.Info("replica: "+note, "dir", r.dir.Path())
		}
	}()
	go func() {
		defer close(r.done)
		<-r.ctx.Done()
		_ = r.group.Close() // The others need not wait for a slow Machine to learn of the end.
		r.workers.Wait()
		r.release()
		close(r.notes)
		select {
		case <-logged:
		case <-time.After(logPatience):
		}
	}()
}

func (r *Replica) release() {
	r.cancel()
	if r.group != nil {
		_ = r.group.Close()
	}
	_ = r.dir.Close() // All that counts has been synced.
}

// submit hands a call to the core. It goes through a queue, so that callers who come
// together get into one batch.
func (r *Replica) submit(call *core.Call) {
	r.calls.push(call)
	if r.ctx.Err() != nil { // Nobody serves the queue any more.
		r.input(func() {})
	}
}

func (r *Replica) startCalls() {
	for _, call := range r.calls.take() {
		r.core.Start(call)
	}
}

func (r *Replica) end(err error) { r.input(func() { r.core.End(err) }) }

// input gives the core whatever feed has, and passes on its output.
func (r *Replica) input(feed func()) {
	r.mu.Lock()
	out := r.step(feed)
	for _, frame := range out.Frames {
		if r.unsentBytes < maxUnsentBytes {
			r.unsentBytes += len(frame)
			r.frames.push(frame)
		}
	}
	if out.Update != nil {
		r.updates.push(out.Update)
	}
	r.tasks.push(out.Tasks...)
	r.ops.push(out.Ops...)
	if r.ctx.Err() == nil {
		r.passNotes(out.Notes)
	}
	r.mu.Unlock()
	r.waking.Add(int32(len(out.Finished)))
	for _, call := range out.Finished {
		close(call.Done)
	}
}

// passNotes also stops the workers if the core has ended.
func (r *Replica) passNotes(notes []string) {
	err := r.core.Err()
	if err != nil && !errors.Is(err, ipc.ErrClosed) {
		notes = append(notes, "ended: "+err.Error())
	}
	for _, note := range notes {
		select {
		case r.notes <- note:
		default:
		}
	}
	if err != nil {
		r.cancel()
	}
}

func (r *Replica) step(feed func()) (out core.Output) {
	// Raft panics when it finds one of its rules broken. That ends this replica only.
	defer func() {
		if cause := recover(); cause != nil {
			r.core.End(fmt.Errorf("internal error: %v\n%s", cause, debug.Stack()))
			out = r.core.Flush()
		}
	}()
	if r.core.Err() == nil {
		feed()
	}
	if r.core.Err() != nil {
		r.startCalls() // They fail at once.
	}
	return r.core.Flush()
}

// read gives the core the group's events, the calls and the time.
func (r *Replica) read() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	var e cpg.Event
	for {
		select {
		case <-r.ctx.Done():
			r.input(func() {})
			return
		case <-r.calls.ready:
			r.input(r.startCalls)
		case <-r.group.Ready():
			r.input(func() { r.takeEvents(&e) })
		case <-ticker.C:
			r.input(r.core.Tick)
		}
	}
}

func (r *Replica) takeEvents(e *cpg.Event) {
	for range maxEvents {
		ok, err := r.group.TryNext(e)
		if err != nil {
			r.core.End(err)
		}
		if !ok || r.core.Err() != nil {
			return
		}
		switch e.Kind {
		case cpg.Message:
			r.core.Receive(e.From, e.Data)
		case cpg.Connected:
			r.core.Connected()
		case cpg.Disconnected:
			r.core.Disconnected()
		case cpg.MembersChanged:
			for _, left := range e.Left {
				r.core.Left(left.Member)
			}
			r.core.Members(len(e.Members))
			r.core.Interrupted()
		case cpg.RingChanged, cpg.Lost, cpg.Resumed:
			r.core.Interrupted()
		}
	}
}

func (r *Replica) send(frames [][]byte) {
	_, _ = r.group.SendBatch(r.ctx, frames) // The core sends again what it still needs.
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, frame := range frames {
		r.unsentBytes -= len(frame)
	}
}

func (r *Replica) write(u *format.Update) error {
	err := r.dir.Write(*u)
	if err == nil {
		r.input(r.core.Written)
	}
	return err
}

func (r *Replica) runTask(t *apply.Task) error {
	if err := r.applier.Run(r.ctx, t); err != nil {
		return err
	}
	if t.Image != nil {
		r.images.push(t)
	}
	r.input(func() { r.core.Applied(t) })
	if len(t.Answers) > 0 {
		r.gather()
	}
	return nil
}

// gather lets the callers who have just got their results run, so that those who call
// again at once share the next batch.
func (r *Replica) gather() {
	for yields := 0; r.waking.Load() > 0 && yields < maxYields; yields++ {
		runtime.Gosched()
	}
	r.input(func() {
		r.startCalls()
		r.core.Gathered()
	})
}

func (r *Replica) save(t *apply.Task) error {
	err := r.dir.WriteSnapshot(t.Save, t.Image)
	if err == nil {
		r.input(func() { r.core.Saved(*t.Save) })
	}
	return err
}

func (r *Replica) do(op *store.Op) error {
	err := r.dir.Do(op)
	if err == nil {
		r.input(func() { r.core.Did(op) })
	}
	return err
}
