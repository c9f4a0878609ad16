package votequorum_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/go-corosync/corosync/quorum/votequorum"
)

func ExampleWatch() {
	ctx := context.Background()
	w, err := votequorum.Watch(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	for e, err := range w.Events(ctx) {
		if err != nil {
			log.Print(err)
		} else if e.Kind == votequorum.ExpectedChanged {
			fmt.Println("expected votes:", e.ExpectedVotes)
		}
	}
}

// A tie-breaker that runs on every node, and votes for the side that has node 1.
func ExampleRunDevice() {
	ctx := context.Background()
	err := votequorum.RunDevice(ctx, "tiebreaker", func(_ context.Context, b votequorum.Ballot) bool {
		return slices.Contains(b.Members, 1) // must never say yes on two sides
	}, nil)
	log.Print(err)
}
