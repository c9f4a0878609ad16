package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/ipc"
)

// This file is the shell around the core: it gives the core its inputs, and has workers
// carry out its output.

const (
	tickInterval = time.Second / core.TicksPerSecond
	// maxUnsentBytes bounds the frames that wait for corosync. Further ones are dropped.
	maxUnsentBytes = 16 << 20
	// maxEvents is how many of the group's events share one Flush.
	maxEvents = 64
	// checkInterval is how long writes go on between two checks that the log is still there. A
	// check after each would cost a tenth of the rate.
	checkInterval = 20 * time.Millisecond
	// maxYields bounds the wait for callers whose thread does not get to run.
	maxYields = 1000
)

func newReplica(dir *store.Dir) *Replica {
	r := &Replica{dir: dir, done: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *Replica) start(logger *slog.Logger) {
	logger, flushLog := logqueue.New(logger)
	r.logger = logger.With("dir", r.dir.Path())
	r.calls.init()
	serve(r, &r.frames, r.send)
	serve(r, &r.updates, each(r, r.write))
	serve(r, &r.tasks, each(r, r.runTask))
	serve(r, &r.images, each(r, r.save))
	serve(r, &r.ops, each(r, r.runOp))
	r.workers.Go(r.read)

	go func() {
		defer close(r.done)
		<-r.ctx.Done()
		_ = r.group.Close() // The others need not wait for a slow Machine to learn of the end.
		r.workers.Wait()
		if u := r.core.LastUpdate(); u != nil {
			_ = r.dir.Write(*u) // Nothing depends on it.
		}
		r.release()
		flushLog()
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
		r.failCalls()
	}
}

// failCalls fails the queued calls of a replica that has ended, as any input then does.
func (r *Replica) failCalls() { r.input(func() {}) }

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
	if out.Check {
		r.updates.push(nil)
	}
	r.tasks.push(out.Tasks...)
	r.ops.push(out.Ops...)
	if r.ctx.Err() == nil {
		for _, line := range out.Log {
			r.logger.Log(context.Background(), line.Level, "replica: "+line.Text)
		}
		if err := r.core.Err(); err != nil {
			r.stopWorkers(err)
		}
	}
	r.mu.Unlock()
	r.waking.Add(int32(len(out.Finished)))
	for _, call := range out.Finished {
		close(call.Done)
	}
}

// stopWorkers follows the end of the core. Nothing may be logged after it.
func (r *Replica) stopWorkers(cause error) {
	if !errors.Is(cause, ipc.ErrClosed) {
		r.logger.Error("replica: it has ended for good", "err", cause)
	}
	r.cancel()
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
			r.failCalls()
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
			r.core.GroupSize(len(e.Members))
			r.core.Interrupted()
		case cpg.RingChanged:
			r.core.RingChanged(e.Nodes)
			r.core.Interrupted()
		case cpg.Lost, cpg.Resumed:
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

// write only checks the log if u is nil.
func (r *Replica) write(u *format.Update) error {
	if u == nil {
		return r.dir.Check()
	}
	start := time.Now()
	err := r.dir.Write(*u)
	if err == nil && start.Sub(r.logChecked) > checkInterval {
		r.logChecked, err = start, r.dir.CheckLog()
	}
	if err == nil {
		r.input(func() {
			r.syncs, r.syncTime = r.syncs+1, r.syncTime+time.Since(start)
			r.core.Written()
		})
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

func (r *Replica) runOp(op *store.Op) error {
	err := r.dir.Do(op)
	if err == nil {
		r.input(func() { r.core.OpDone(op) })
	}
	return err
}
