package cpg

import (
	"fmt"
	"slices"
	"sync"

	"github.com/go-corosync/corosync/ipc"
)

// A groupKey is a group on the daemon whose sockets are in dir.
type groupKey struct {
	dir, name  string
	configured bool // dir is what the Config says, and not where the daemon was found
}

// groups holds what this process knows of its groups, and the daemon cannot tell it.
var groups = struct {
	sync.Mutex
	// These are the groups that this process is in. The daemon refuses a second
	// join just as it refuses one right after a close, which is worth repeating.
	held map[groupKey]bool
	// In these, a join was abandoned. It can still arrive, and looks like the next one.
	abandoned map[groupKey]bool
}{held: map[groupKey]bool{}, abandoned: map[groupKey]bool{}}

// A reservation is the keys that a Group holds until its end, through outages too.
type reservation []groupKey

func (r *reservation) take(key groupKey) error {
	groups.Lock()
	defer groups.Unlock()
	switch {
	case slices.Contains(*r, key):
	case groups.held[key]:
		return fmt.Errorf("this process is already in group %q on this node; share that Group, or close it first: %w", key.name, ipc.CodeExist)
	default:
		groups.held[key], *r = true, append(*r, key)
	}
	return nil
}

func (r *reservation) release() {
	groups.Lock()
	defer groups.Unlock()
	for _, key := range *r {
		delete(groups.held, key)
	}
}

// setAbandoned records whether a join there is unfinished, and returns whether
// one was.
func (key groupKey) setAbandoned(abandoned bool) (was bool) {
	groups.Lock()
	defer groups.Unlock()
	was = groups.abandoned[key]
	delete(groups.abandoned, key)
	if abandoned {
		groups.abandoned[key] = true
	}
	return was
}
