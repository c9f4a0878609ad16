// Package apply gives committed commands to a Machine, each once.
package apply

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

// Machine is replica.Machine.
type Machine interface {
	Apply(command []byte) (result []byte)
	Snapshot() (io.WriterTo, error)
	Restore(io.Reader) error
}

// A Checker is a Machine that has replicas compare more than its results.
type Checker interface {
	// Check follows each batch. An error ends the replica.
	Check() (checksum uint32, _ error)
}

// A Task brings the Machine to the state after the log entry at Index.
type Task struct {
	Index uint64
	// Batches are the encoded batches of the entries up to Index, and empty for other
	// entries. Bytes is what they count toward the backlog.
	Batches [][]byte
	Bytes   int64
	// Restore, if not nil, is a snapshot that replaces the state.
	Restore *format.Snapshot
	// Save, if not nil, asks for an image to fill that snapshot's file with.
	Save *format.Snapshot

	// Run sets the rest. Answers are those for the replica's own session.
	Answers []format.Answer
	// Checksums are those of each batch's results, and Commands counts what was applied.
	Checksums []uint32
	Commands  int
	Image     func(io.Writer) error
}

// Snapshots is where an Applier finds a snapshot's file.
type Snapshots interface {
	ReadSnapshot(format.Snapshot, func(*bufio.Reader) error) error
}

// An Applier is a Machine and the sessions that have sent it commands.
type Applier struct {
	machine   Machine
	snapshots Snapshots
	self      format.Session
	sessions  sessions
}

// New returns the Applier of a replica that runs as the session self.
func New(m Machine, snapshots Snapshots, self format.Session) *Applier {
	return &Applier{machine: m, snapshots: snapshots, self: self}
}

// Run carries out a task. An error is final. The end of ctx interrupts the task and its
// Image, at the next command, read or write.
func (a *Applier) Run(ctx context.Context, t *Task) error {
	if t.Restore != nil {
		if err := a.snapshots.ReadSnapshot(*t.Restore, func(r *bufio.Reader) error { return a.restore(ctx, r) }); err != nil {
			return fmt.Errorf("restore a snapshot: %w", err)
		}
		if s := a.sessions.find(a.self.Replica); s != nil && s.id == a.self {
			t.Answers = slices.Clone(s.answers)
		}
	}
	t.Checksums = make([]uint32, len(t.Batches))
	for i, data := range t.Batches {
		if len(data) == 0 {
			continue
		}
		d := &varint.Decoder{Rest: data}
		batch := format.ReadBatch(d)
		if d.Err != nil {
			return fmt.Errorf("read a committed entry: %w", d.Err)
		}
		s := a.sessions.admit(batch)
		if s == nil {
			continue
		}
		answer, err := a.apply(ctx, batch)
		if err == nil {
			t.Checksums[i], err = a.check(answer.Results)
		}
		if err != nil {
			return err
		}
		s.answers, t.Commands = append(s.answers, answer), t.Commands+len(batch.Commands)
		if batch.Session == a.self {
			t.Answers = append(t.Answers, answer)
		}
	}
	if s := a.sessions.find(a.self.Replica); s != nil && s.id != a.self && s.id.Incarnation >= a.self.Incarnation {
		return fmt.Errorf("%w: the cluster has seen a later run of this replica, so the directory is an old copy; %s", format.ErrDamaged, format.StartEmpty)
	}
	if t.Save != nil {
		return a.save(ctx, t)
	}
	return nil
}

func (a *Applier) apply(ctx context.Context, b format.Batch) (format.Answer, error) {
	answer := format.Answer{Number: b.Number, Results: make([][]byte, len(b.Commands))}
	for i, command := range b.Commands {
		if err := ctx.Err(); err != nil {
			return answer, err
		}
		// The copies let the Machine keep or change a command, and reuse a result's memory.
		answer.Results[i] = bytes.Clone(a.machine.Apply(bytes.Clone(command)))
	}
	return answer, nil
}

func (a *Applier) check(results [][]byte) (checksum uint32, err error) {
	if checker, ok := a.machine.(Checker); ok {
		checksum, err = checker.Check()
	}
	return format.Checksum(checksum, varint.AppendList(nil, results, varint.AppendBytes)), err
}

func (a *Applier) save(ctx context.Context, t *Task) error {
	state, err := a.machine.Snapshot()
	if err == nil && state == nil {
		err = errors.New("the Machine has returned neither a state nor an error")
	}
	if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	a.sessions.dropResults(t.Save.Roster)
	prefix := a.sessions.encode()
	t.Image = func(w io.Writer) error {
		if _, err := w.Write(prefix); err != nil {
			return err
		}
		if _, err := state.WriteTo(ContextWriter(ctx, w)); err != nil {
			return fmt.Errorf("write a snapshot: %w", err)
		}
		return nil
	}
	return nil
}

func (a *Applier) restore(ctx context.Context, r *bufio.Reader) (err error) {
	if a.sessions, err = readSessions(r); err != nil {
		return err
	}
	// A Machine that overlooks the failed read has only a part of the state.
	return cmp.Or(a.machine.Restore(contextReader{ctx, r}), ctx.Err())
}

// ContextWriter returns a writer that fails once ctx has ended.
func ContextWriter(ctx context.Context, w io.Writer) io.Writer { return contextWriter{ctx, w} }

type contextWriter struct {
	ctx context.Context
	w   io.Writer
}

func (c contextWriter) Write(data []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.w.Write(data)
}

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(data []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(data)
}
