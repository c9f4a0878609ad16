package cpg

import (
	"fmt"
	"sync"

	"github.com/go-corosync/corosync/ipc"
)

// claims holds the groups that this process is in. The daemon's refusal of a
// second join looks the same as its refusal just after a close, which passes.
var claims = struct {
	sync.Mutex
	held map[claim]bool
}{held: map[claim]bool{}}

// A claim is a group on the daemon whose sockets are in dir. A Group holds it
// from its first connection to its end, through outages too.
type claim struct{ dir, name string }

func (c *claim) take(dir, name string) error {
	if *c != (claim{}) {
		return nil
	}
	claims.Lock()
	defer claims.Unlock()
	want := claim{dir, name}
	if claims.held[want] {
		return fmt.Errorf("this process is already in group %q on this node; share that Group, or close it first: %w", name, ipc.CodeExist)
	}
	claims.held[want], *c = true, want
	return nil
}

func (c *claim) release() {
	claims.Lock()
	defer claims.Unlock()
	delete(claims.held, *c)
}
