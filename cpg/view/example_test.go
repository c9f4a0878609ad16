package view_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
)

// A Registry is a map that has the same content on all quorate members.
type Registry struct {
	group *view.Group

	mu      sync.Mutex
	replica replica
	current bool // the replica may be read and changed
}

// A replica is what a member hands over.
type replica struct {
	Ring    uint64  // the ring sequence of the last quorate view,
	View    view.ID // its id,
	Applied int     // and how many changes it has delivered here
	Entries map[string]string
}

func (r replica) newerThan(o replica) bool {
	if r.Ring != o.Ring {
		return r.Ring > o.Ring
	}
	return r.View > o.View || r.View == o.View && r.Applied > o.Applied
}

type change struct{ Key, Value string }

// Run keeps the replica up to date until the group is closed.
func (r *Registry) Run(ctx context.Context) error {
	for e, err := range r.group.Events(ctx) {
		if err == nil {
			err = r.handle(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) handle(e view.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch e.Kind {
	case view.Exchange:
		state, err := json.Marshal(r.replica)
		if err != nil {
			return err
		}
		return r.group.HandOver(e.View.ID, state)
	case view.Installed:
		return r.install(e.View, e.States)
	case view.Message:
		return r.apply(e.Data)
	case view.QuorumLost:
		r.current = false
	case view.Lost:
		log.Printf("a change was not made: %s", e.Data)
	case view.Disconnected:
		log.Printf("%d changes may or may not have been made: %v", len(e.Unconfirmed), e.Err)
	case view.Overdue:
		log.Printf("waiting for %v", e.Awaited)
	}
	return nil
}

// install adopts the newest replica. All members choose the same one.
func (r *Registry) install(v *view.View, states []view.State) error {
	newest := replica{Entries: map[string]string{}}
	for _, s := range states {
		var theirs replica
		if err := json.Unmarshal(s.Data, &theirs); err != nil {
			return fmt.Errorf("the state of %v: %w", s.From, err)
		}
		if theirs.newerThan(newest) {
			newest = theirs
		}
	}
	if v.Quorate {
		newest.Ring, newest.View, newest.Applied = v.Ring.Seq, v.ID, 0
	}
	r.replica, r.current = newest, v.Quorate
	return nil
}

func (r *Registry) apply(message []byte) error {
	var c change
	if err := json.Unmarshal(message, &c); err != nil {
		return err
	}
	r.replica.Entries[c.Key] = c.Value
	r.replica.Applied++
	return nil
}

var errNoQuorum = errors.New("the registry is not quorate")

// Set asks all members to make a change.
func (r *Registry) Set(ctx context.Context, key, value string) error {
	r.mu.Lock()
	id, current := r.replica.View, r.current
	r.mu.Unlock()
	if !current {
		return errNoQuorum
	}
	message, err := json.Marshal(change{key, value})
	if err != nil {
		return err
	}
	return r.group.SendIn(ctx, id, message)
}

// Get reads this member's replica.
func (r *Registry) Get(key string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.current {
		return "", errNoQuorum
	}
	return r.replica.Entries[key], nil
}

// A replicated map, which survives crashes and partitions.
func Example() {
	ctx := context.Background()
	g, err := view.Join(ctx, "registry", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	registry := &Registry{group: g}
	// Other goroutines call registry.Set and registry.Get.
	if err := registry.Run(ctx); err != nil {
		log.Print(err)
	}
}

// A program with a select loop of its own takes events without a further goroutine.
func ExampleGroup_Ready() {
	ctx := context.Background()
	g, err := view.Join(ctx, "registry", &view.Config{ExcludeAfter: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	registry, report := &Registry{group: g}, time.Tick(time.Minute)
	for err == nil {
		select {
		case <-g.Ready():
			var e view.Event
			var ok bool
			if ok, err = g.TryNext(&e); ok {
				err = registry.handle(e)
			}
		case <-report:
			log.Printf("%d views so far", g.Stats().Views)
		}
	}
	log.Print(err)
}
