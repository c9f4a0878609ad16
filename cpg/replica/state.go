package replica

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"reflect"

	"github.com/go-corosync/corosync/cpg/replica/internal/codec"
	"github.com/go-corosync/corosync/ipc"
)

// A State is a value of type S that all nodes share. Commands of type C change it, and
// have results of type R. It has all methods of a [Replica], but [State.Do] takes the
// place of Apply. They are safe for concurrent use.
type State[S, C, R any] struct {
	*Replica
	machine *stateMachine[S, C, R]
}

// OpenState is [Open] for an ordinary value. That begins as the zero value of S. Every node
// calls apply for every command, in the same order, and first makes the nil maps among the
// value's fields. Apply must depend on nothing but its arguments, and have no other effects.
// A replica on which the results or the value come out differently ends with [ErrDiverged].
//
// The three types must be plain data with exported fields, or have methods to marshal
// themselves, as netip.Addr and big.Int do, always to the same bytes. OpenState refuses others with [ipc.ErrInvalid].
// They are stored exactly, with their shared pointers and maps, whatever tags their fields
// have. But times come back in UTC, and each slice as one of its own: keep an index, and not
// a pointer or a second slice, to refer to a part of a slice or a struct.
//
// A later release of the program may add fields. A release that gets a field which it
// lacks, and which is not zero, ends with an error.
//
// Replicas compare the results after each command. They compare the whole value too: each
// time if it has up to 8 KiB, and less often the larger it is.
func OpenState[S, C, R any](ctx context.Context, name string, apply func(state *S, command C) R, cfg *Config) (*State[S, C, R], error) {
	if apply == nil {
		return nil, opError("open", fmt.Errorf("%w: the apply function is nil", ipc.ErrInvalid))
	}
	if err := cmp.Or(codec.Check(reflect.TypeFor[S]()), codec.Check(reflect.TypeFor[C]()), codec.Check(reflect.TypeFor[R]())); err != nil {
		return nil, opError("open", fmt.Errorf("%w: %w", ipc.ErrInvalid, err))
	}
	m := &stateMachine[S, C, R]{apply: apply, image: new(stateImage[S]), changed: make(chan struct{})}
	r, err := Open(ctx, name, m, cfg)
	if err != nil {
		return nil, err
	}
	r.typed = true
	return &State[S, C, R]{r, m}, nil
}

func (s *State[S, C, R]) replica() *Replica {
	if s == nil || s.machine == nil {
		return nil
	}
	return s.Replica
}

// Close is [Replica.Close].
func (s *State[S, C, R]) Close() error { return s.replica().Close() }

// Do has every node apply a command, and returns the result. It promises what
// [Replica.Apply] does, and has the same errors.
func (s *State[S, C, R]) Do(ctx context.Context, command C) (result R, _ error) {
	data, err := codec.Encode(nil, &command)
	if err == nil { // A command that cannot be read would end all replicas.
		_, err = codec.Decode[C](data)
	}
	if err != nil {
		return result, opError("apply", fmt.Errorf("%w: %w: the command cannot be stored: %w", ipc.ErrNotSent, ipc.ErrInvalid, err))
	}
	if data, err = s.replica().apply(ctx, data); err != nil {
		return result, err
	}
	decoded, err := codec.Decode[R](data)
	if err != nil {
		return result, opError("apply", fmt.Errorf("%w: the result cannot be read: %w", ipc.ErrUnconfirmed, err))
	}
	return *decoded, nil
}

// Read calls read with a value that has every command which was done before, on any node.
// It waits as [Replica.Barrier] does. Commands wait for read, so that must not call the
// State. It must not change the value, and must copy the maps and slices that it keeps.
func (s *State[S, C, R]) Read(ctx context.Context, read func(state *S)) error {
	if read == nil {
		return opError("read", fmt.Errorf("%w: the function is nil", ipc.ErrInvalid))
	}
	if err := s.replica().Barrier(ctx); err != nil {
		return err
	}
	m := s.machine
	m.mu.RLock()
	defer m.mu.RUnlock()
	read(&m.image.Value)
	return nil
}

// Changes yields once the value here is current, and again after commands have been applied.
// The loop's body can then call Read and Do. It never holds up commands: those that come
// meanwhile share the next turn. The number counts the commands of the whole history.
// The last turn has the error with which ctx or the replica has ended.
func (s *State[S, C, R]) Changes(ctx context.Context) iter.Seq2[uint64, error] {
	return func(yield func(uint64, error) bool) {
		err := s.replica().Barrier(ctx)
		for err == nil {
			commands, changed := s.machine.version()
			if !yield(commands, nil) {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			case <-s.Done():
			}
			err = cmp.Or(opError("watch", ctx.Err()), s.Err())
		}
		yield(0, err)
	}
}
