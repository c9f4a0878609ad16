package cfg_test

import (
	"context"
	"fmt"
	"log"

	"github.com/go-corosync/corosync/cfg"
)

func ExampleClient_NodeStatus() {
	ctx := context.Background()
	c, err := cfg.Open(ctx, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	status, err := c.NodeStatus(ctx, 2)
	if err != nil {
		log.Print(err)
		return
	}
	for _, link := range status.Links {
		if !link.Connected {
			fmt.Printf("link %d to %v is down\n", link.Number, link.Remote)
		}
	}
}

// A resource manager keeps corosync running for as long as it has resources.
func ExampleWatch() {
	ctx := context.Background()
	busy := func() bool { return true }

	w, err := cfg.Watch(ctx, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer w.Close()

	for e, err := range w.Events(ctx) {
		switch {
		case err != nil:
			log.Print(err)
		case e.Kind == cfg.ShutdownAsked:
			answer := e.Question.Allow
			if busy() {
				answer = e.Question.Veto
			}
			if err := answer(ctx); err != nil {
				log.Print(err)
			}
		case e.Kind == cfg.Disconnected && !e.Planned:
			log.Print("corosync has crashed: ", e.Err)
		}
	}
}
