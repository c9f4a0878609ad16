package replica

import (
	"bytes"
	"fmt"
	"io"
	"reflect"
	"sync"

	"github.com/go-corosync/corosync/cpg/replica/internal/codec"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// comparedBytes is how much of a value each batch pays for comparing. A value of up to that
// size is compared after every batch, and one of n times the size after every n-th.
const comparedBytes = 8 << 10

// A stateImage is the content of a State's snapshot.
type stateImage[S any] struct {
	Value    S
	Commands uint64
	// Uncompared is how many more batches pass until the whole value is compared.
	Uncompared int
}

const stateMagic = "replica state 1\n"

// A stateMachine is the Machine of a State.
type stateMachine[S, C, R any] struct {
	apply func(*S, C) R
	// err is final.
	err error

	mu    sync.RWMutex
	image *stateImage[S]
	// published is the count of commands when changed was made, which is closed after the next batch.
	published uint64
	changed   chan struct{}
}

func (m *stateMachine[S, C, R]) version() (uint64, <-chan struct{}) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published, m.changed
}

// publish wakes those who wait for changes. The caller holds mu.
func (m *stateMachine[S, C, R]) publish() {
	if m.published != m.image.Commands {
		close(m.changed)
		m.published, m.changed = m.image.Commands, make(chan struct{})
	}
}

func (m *stateMachine[S, C, R]) Apply(data []byte) []byte {
	if m.err != nil {
		return nil
	}
	command, err := codec.Decode[C](data)
	if err != nil {
		m.err = fmt.Errorf("a committed command is of another release or program, so run the one that wrote it: %w", err)
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// Between commands, empty maps are nil, so that one which a later release adds counts as zero.
	value := reflect.ValueOf(&m.image.Value).Elem()
	codec.EachMap(value, makeMap)
	result := m.apply(&m.image.Value, *command)
	m.image.Commands++
	data, m.err = codec.Encode(nil, &result)
	codec.EachMap(value, dropEmptyMap)
	return data
}

func makeMap(m reflect.Value) {
	if m.IsNil() {
		m.Set(reflect.MakeMap(m.Type()))
	}
}

func dropEmptyMap(m reflect.Value) {
	if m.Len() == 0 {
		m.SetZero()
	}
}

// Check makes it an apply.Checker.
func (m *stateMachine[S, C, R]) Check() (checksum uint32, _ error) {
	if m.err != nil {
		return 0, m.err
	}
	if m.image.Uncompared--; m.image.Uncompared < 0 {
		data, err := codec.Encode(nil, &m.image.Value)
		if err != nil {
			return 0, err
		}
		checksum, m.image.Uncompared = format.Checksum(0, data), len(data)/comparedBytes
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publish()
	return checksum, nil
}

func (m *stateMachine[S, C, R]) Snapshot() (io.WriterTo, error) {
	data, err := codec.Encode([]byte(stateMagic), m.image)
	return bytes.NewReader(data), err
}

func (m *stateMachine[S, C, R]) Restore(r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	data, ours := bytes.CutPrefix(data, []byte(stateMagic))
	if !ours {
		return fmt.Errorf("%w: it is of a Machine or of a later release, and not of this State", ErrForeign)
	}
	image, err := codec.Decode[stateImage[S]](data)
	if err != nil {
		return fmt.Errorf("the state is of another release or program, so run the one that wrote it: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.image = image
	m.publish()
	return nil
}
