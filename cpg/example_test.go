package cpg_test

import (
	"context"
	"fmt"
	"log"

	"github.com/go-corosync/corosync/cpg"
)

func Example() {
	ctx := context.Background()
	g, err := cpg.Join(ctx, "chat", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	for e, err := range g.Events(ctx) {
		if err != nil {
			log.Print(err)
			return
		}
		switch e.Kind {
		case cpg.Connected: // at first, and after each restart of corosync
			if err := e.Session.Send(ctx, []byte("hello")); err != nil {
				log.Print(err)
			}
		case cpg.Message:
			fmt.Printf("%v says %q\n", e.From, e.Data)
		case cpg.Disconnected: // the next turn of the loop joins again
			log.Print(e.Err)
		}
	}
}
