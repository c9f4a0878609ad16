package lock_test

import (
	"context"
	"errors"
	"log"

	"github.com/go-corosync/corosync/cpg/lock"
)

func ExampleSpace_Observe() {
	ctx := context.Background()
	s, err := lock.Join(ctx, "web", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	for leader, err := range s.Observe(ctx, "leader") {
		switch {
		case err != nil:
			log.Print(err)
		case leader.Known:
			log.Printf("send requests to %s", leader.Value)
		default:
			log.Print("there is no leader")
		}
	}
}

// update reads under a shared lock, and writes under an exclusive one if that is needed.
func update(ctx context.Context, s *lock.Space, stale func() bool, write func(ctx context.Context, token uint64)) error {
	h, err := s.Lock(ctx, "config", lock.Shared)
	if err != nil {
		return err
	}
	defer h.Unlock()
	if !stale() {
		return nil
	}
	if err := h.Convert(ctx, lock.Exclusive); err != nil {
		return err // After ErrDeadlock, another reader is about to write.
	}
	write(h.Context(), h.Token())
	return nil
}

func ExampleHeld_Convert() {
	ctx := context.Background()
	s, err := lock.Join(ctx, "web", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	stale := func() bool { return true }
	write := func(_ context.Context, token uint64) { log.Print("writing with token ", token) }
	for errors.Is(update(ctx, s, stale, write), lock.ErrDeadlock) {
		log.Print("reading again")
	}
}
