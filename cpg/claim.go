package cpg

import (
	"fmt"
	"slices"
	"sync"

	"github.com/go-corosync/corosync/ipc"
)

// A place is a group on the daemon whose sockets are in dir.
type place struct {
	dir, name  string
	configured bool // dir is what the Config says, and not where the daemon was found
}

// places is what this process knows of its groups and the daemon cannot tell it.
var places = struct {
	sync.Mutex
	// The daemon's refusal of a second join looks the same as its refusal just
	// after a close, which passes.
	held map[place]bool
	// An abandoned join can still be on its way, and looks the same as the next.
	abandoned map[place]bool
}{held: map[place]bool{}, abandoned: map[place]bool{}}

// A claim is the places that a Group holds until its end, through outages too.
type claim []place

func (c *claim) take(p place) error {
	places.Lock()
	defer places.Unlock()
	switch {
	case slices.Contains(*c, p):
	case places.held[p]:
		return fmt.Errorf("this process is already in group %q on this node; share that Group, or close it first: %w", p.name, ipc.CodeExist)
	default:
		places.held[p], *c = true, append(*c, p)
	}
	return nil
}

func (c *claim) release() {
	places.Lock()
	defer places.Unlock()
	for _, p := range *c {
		delete(places.held, p)
	}
}

// setAbandoned records whether a join there is unfinished, and returns whether
// one was.
func (p place) setAbandoned(abandoned bool) (was bool) {
	places.Lock()
	defer places.Unlock()
	was = places.abandoned[p]
	if delete(places.abandoned, p); abandoned {
		places.abandoned[p] = true
	}
	return was
}
