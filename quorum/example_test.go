package quorum_test

import (
	"context"
	"fmt"
	"log"

	"github.com/go-corosync/corosync/quorum"
)

// serve stands for work that only a quorate node may do.
func serve(ctx context.Context) { <-ctx.Done() }

func serveWhileQuorate(ctx context.Context) error {
	w, err := quorum.Watch(ctx, nil)
	if err != nil {
		return err
	}
	defer w.Close()

	for {
		if err := w.WaitQuorate(ctx); err != nil {
			return err
		}
		serve(w.WhileQuorate(ctx)) // must stop when its context ends
	}
}

// Work while this node is quorate, through partitions and restarts of corosync.
func Example() {
	log.Print(serveWhileQuorate(context.Background()))
}

func ExampleWatcher_Events() {
	ctx := context.Background()
	w, err := quorum.Watch(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	for s, err := range w.Events(ctx) {
		switch {
		case err != nil:
			log.Print(err)
		case s.Status == quorum.Unknown:
			fmt.Println("unknown:", s.Err)
		default:
			fmt.Println(s.Status, "with", s.Members, "after", s.Left, "left")
		}
	}
}

func ExampleClient_Quorate() {
	ctx := context.Background()
	c, err := quorum.Open(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(c.Quorate(ctx))
}
