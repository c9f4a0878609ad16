package replica

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"reflect"
	"sync"

	"github.com/go-corosync/corosync/cpg/replica/internal/codec"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// comparedWeight is how much of a value each batch pays for comparing. A value of up to that
// size is compared after every batch, and one of n times the size after every n-th.
const comparedWeight = 8 << 10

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
	// results has the hashes of this batch's results, and err is final.
	results []byte
	err     error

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
	codec.MakeMaps(reflect.ValueOf(&m.image.Value).Elem())
	result := m.apply(&m.image.Value, *command)
	m.image.Commands++
	if data, err = codec.Encode(&result); err != nil {
		m.err = fmt.Errorf("encode a result: %w", err)
		return nil
	}
	m.results = binary.LittleEndian.AppendUint64(m.results, codec.Sum(data).Hash)
	return data
}

// Check makes it an apply.Checker.
func (m *stateMachine[S, C, R]) Check() (uint32, error) {
	if m.err != nil {
		return 0, m.err
	}
	if m.image.Uncompared--; m.image.Uncompared < 0 {
		data, err := codec.Encode(&m.image.Value)
		if err != nil {
			return 0, fmt.Errorf("encode the state: %w", err)
		}
		sum := codec.Sum(data)
		m.results, m.image.Uncompared = binary.LittleEndian.AppendUint64(m.results, sum.Hash), sum.Weight/comparedWeight
	}
	checksum := format.Checksum(0, m.results)
	m.results = m.results[:0]
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publish()
	return checksum, nil
}

func (m *stateMachine[S, C, R]) Snapshot() (io.WriterTo, error) {
	data, err := codec.Encode(m.image)
	return &net.Buffers{[]byte(stateMagic), data}, err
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
