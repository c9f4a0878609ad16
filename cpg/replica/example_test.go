package replica_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"sync"

	"github.com/go-corosync/corosync/cpg/replica"
)

// A Store is a map that all nodes share.
type Store struct {
	*replica.Replica
	mu      sync.Mutex
	entries map[string]string
}

func OpenStore(ctx context.Context, cfg *replica.Config) (s *Store, err error) {
	s = &Store{entries: map[string]string{}}
	s.Replica, err = replica.Open(ctx, "store", machine{s}, cfg)
	return s, err
}

// Set returns the old value, once the new one is safe.
func (s *Store) Set(ctx context.Context, key, value string) (string, error) {
	command, _ := json.Marshal([2]string{key, value})
	old, err := s.Apply(ctx, command)
	return string(old), err
}

// Get sees every Set that has returned before, on any node.
func (s *Store) Get(ctx context.Context, key string) (string, error) {
	if err := s.Barrier(ctx); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[key], nil
}

// machine has the methods that only the replica calls.
type machine struct{ *Store }

func (m machine) Apply(command []byte) []byte {
	var set [2]string
	_ = json.Unmarshal(command, &set) // Set has made it.
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.entries[set[0]]
	m.entries[set[0]] = set[1]
	return []byte(old)
}

func (m machine) Snapshot() (io.WriterTo, error) {
	data, err := json.Marshal(m.entries)
	return bytes.NewReader(data), err
}

func (m machine) Restore(r io.Reader) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.entries)
	return json.NewDecoder(r).Decode(&m.entries)
}

func Example() {
	ctx := context.Background()
	s, err := OpenStore(ctx, &replica.Config{Dir: "/var/lib/store"})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Set(ctx, "address", "192.0.2.1"); err != nil {
		log.Print(err)
	}
}
