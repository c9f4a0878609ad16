package view_test

import (
	"context"
	"errors"
	"log"
	"maps"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
)

// A Board shows what each member says about itself, such as the services that it runs.
type Board struct {
	group *view.Group

	mu      sync.Mutex
	own     string                 // this member's notice, which nobody else changes
	all     map[view.Member]string // the notices of the view's members
	view    *view.View
	quorate bool
}

// Run keeps the board up to date until the group is closed.
func (b *Board) Run(ctx context.Context) error {
	for e, err := range b.group.Events(ctx) {
		if err == nil {
			err = b.handle(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Board) handle(ctx context.Context, e view.Event) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e.Kind {
	case view.Exchange:
		return b.group.HandOver(e.View.ID, []byte(b.own))
	case view.Installed:
		b.view, b.quorate, b.all = e.View, e.View.Quorate, map[view.Member]string{}
		for _, s := range e.States {
			b.all[s.From] = string(s.Data)
		}
		if b.all[b.group.Self()] != b.own { // It has changed during the exchange.
			return b.announce(ctx)
		}
	case view.Message:
		b.all[e.From] = string(e.Data)
	case view.QuorumLost:
		b.quorate = false
	case view.Overdue:
		log.Printf("waiting for %v", e.Awaited)
	}
	return nil
}

// Post changes this member's notice. The others learn of it soon, or with the next view.
func (b *Board) Post(ctx context.Context, notice string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.own = notice
	return b.announce(ctx)
}

func (b *Board) announce(ctx context.Context) error {
	if b.view == nil {
		return nil
	}
	if err := b.group.SendIn(ctx, b.view.ID, []byte(b.own)); !errors.Is(err, view.ErrNoView) {
		return err
	}
	return nil
}

// Read returns all members' notices, and whether this node is quorate.
func (b *Board) Read() (map[view.Member]string, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.all), b.quorate
}

// Each member owns one part of the state, so that no crash or partition can make two parts conflict.
func Example() {
	ctx := context.Background()
	g, err := view.Join(ctx, "board", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	board := &Board{group: g}
	// Other goroutines call board.Post and board.Read.
	if err := board.Run(ctx); err != nil {
		log.Print(err)
	}
}

// A program with a select loop of its own takes events without a further goroutine.
func ExampleGroup_Ready() {
	ctx := context.Background()
	g, err := view.Join(ctx, "board", &view.Config{ExcludeAfter: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	board, report := &Board{group: g}, time.Tick(time.Minute)
	for err == nil {
		select {
		case <-g.Ready():
			var e view.Event
			var ok bool
			if ok, err = g.TryNext(&e); ok {
				err = board.handle(ctx, e)
			}
		case <-report:
			log.Printf("%d views so far", g.Stats().Views)
		}
	}
	log.Print(err)
}
