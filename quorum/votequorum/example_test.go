package votequorum_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/go-corosync/corosync/quorum/votequorum"
)

func ExampleClient_Info() {
	ctx := context.Background()
	c, err := votequorum.Open(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	info, err := c.Info(ctx, 0)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Printf("%d of %d votes, %d needed\n", info.TotalVotes, info.HighestExpected, info.Quorum)
	if info.Flags.Has(votequorum.TwoNode) {
		fmt.Println("both halves of a split would be quorate")
	}
}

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
	err := votequorum.RunDevice(context.Background(), "tiebreaker", func(_ context.Context, b votequorum.Ballot) bool {
		return slices.Contains(b.Members, 1)
	}, nil)
	log.Print(err)
}
