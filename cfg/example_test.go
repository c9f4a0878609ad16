package cfg_test

import (
	"context"
	"log"

	"github.com/go-corosync/corosync/cfg"
)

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
			log.Print("lost corosync, which has not shut down in good order: ", e.Err)
		}
	}
}
