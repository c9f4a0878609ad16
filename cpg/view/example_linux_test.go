package view_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A member hands over its state, gets all states back, and can then send.
func ExampleJoin() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	// On a real node the configuration can be nil.
	g, err := view.Join(ctx, "example", &view.Config{IPC: *cluster.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()

	for e, err := range g.Events(ctx) {
		switch e.Kind {
		case view.Exchange:
			err = g.HandOver(e.View.ID, []byte("all that I know"))
		case view.Installed:
			fmt.Printf("quorate: %v; the first state: %s\n", e.View.Quorate, e.States[0].Data)
			err = g.Send(ctx, []byte("a change"))
		case view.Message:
			fmt.Printf("node %d: %s\n", e.From.Node, e.Data)
			err = g.Leave(ctx)
		}
		if err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// quorate: true; the first state: all that I know
	// node 1: a change
}
