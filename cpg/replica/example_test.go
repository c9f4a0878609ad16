package replica_test

import (
	"context"
	"log"

	"github.com/go-corosync/corosync/cpg/replica"
)

// A Swap sets a key to New, if its value is Old.
type Swap struct{ Key, Old, New string }

// apply runs on every node, for every command, in the same order.
func apply(entries *map[string]string, s Swap) (swapped bool) {
	if swapped = (*entries)[s.Key] == s.Old; swapped {
		(*entries)[s.Key] = s.New
	}
	return swapped
}

// A Store is a configuration that all nodes share.
type Store struct {
	*replica.State[map[string]string, Swap, bool]
}

func OpenStore(ctx context.Context, cfg *replica.Config) (Store, error) {
	state, err := replica.OpenState(ctx, "store", apply, cfg)
	return Store{state}, err
}

// Get sees every Do that has returned before, on any node.
func (s Store) Get(ctx context.Context, key string) (value string, err error) {
	err = s.Read(ctx, func(entries *map[string]string) { value = (*entries)[key] })
	return value, err
}

// Watch waits until a key's value is not old, and returns it.
func (s Store) Watch(ctx context.Context, key, old string) (value string, err error) {
	for _, err = range s.Changes(ctx) {
		if err == nil {
			value, err = s.Get(ctx, key)
		}
		if err != nil || value != old {
			break
		}
	}
	return value, err
}

func Example() {
	ctx := context.Background()
	s, err := OpenStore(ctx, &replica.Config{Dir: "/var/lib/store"})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	swapped, err := s.Do(ctx, Swap{Key: "address", New: "192.0.2.1"})
	log.Print(swapped, err)
}
