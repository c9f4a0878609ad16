package conn

import (
	"context"
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/wait"
)

// maxHandshakes is more than any daemon's backlog, so handshakes do not wait for each other.
const maxHandshakes = 1024

// Turns orders what this process does with one daemon, where doing it at once can crash
// the daemon or lose a key. Corosync keeps each of its maps in a trie of libqb, whose
// iterator goes wrong if the key that it stands on is removed, or if a name is entered
// that shares only the beginning of that key.
type Turns struct {
	// Reload is held until a reload has been answered, which can take a whole membership
	// change. Whoever wants an iterator on the configuration map takes it first, so
	// that writers wait neither for a reload nor for a listing that waits for one.
	Reload wait.Lock
	// Config is held by whoever has an iterator on the configuration map, or asks cmap to
	// add or remove a name there.
	Config wait.Lock
	// Stats is the same for the statistics, and is held for each read too. Corosync 3.0.0 to
	// 3.1.3 frees a closed connection's key under an iterator and leaves it in the map,
	// where a second reader would find it.
	Stats wait.Lock

	handshakes chan struct{} // holds a token for each that may begin
}

// turns holds the Turns for each directory of sockets.
var turns sync.Map

// Turns returns what all of this process's connections to the daemon share.
func (d Daemon) Turns() *Turns {
	t, ok := turns.Load(d.Dir)
	if !ok {
		fresh := &Turns{Reload: wait.NewLock(), Config: wait.NewLock(), Stats: wait.NewLock(), handshakes: make(chan struct{}, maxHandshakes)}
		fresh.allowHandshakes(maxHandshakes)
		t, _ = turns.LoadOrStore(d.Dir, fresh)
	}
	return t.(*Turns)
}

// HoldHandshakes waits for the handshakes under way, and holds up new ones until release
// is called. The caller holds Stats, and is about to list the keys of connections.
//
// A key is named after the client's pid and an address that the daemon uses again. So a
// new connection of the same process can get the key of a closed one. If that one closes
// too, every release of corosync 3 frees the entry under the iterator.
func (t *Turns) HoldHandshakes(ctx context.Context, w *wait.Wait) (release func(), err error) {
	for held := range maxHandshakes {
		if err := w.For(ctx, "other handles to finish connecting", t.handshakes); err != nil {
			t.allowHandshakes(held)
			return nil, err
		}
	}
	return func() { t.allowHandshakes(maxHandshakes) }, nil
}

// Obstacle implements [wait.Peer]. What holds up a listing is not known here.
func (*Turns) Obstacle(time.Duration) error { return nil }

func (t *Turns) allowHandshakes(count int) {
	for range count {
		t.handshakes <- struct{}{}
	}
}

// CloseAfterReply closes a connection that has no call under way, and then calls endTurn.
// If the reply to a cancelled call is yet to come, it does both in the background, once that
// reply has come or the daemon has gone.
func (c *Conn) CloseAfterReply(endTurn func()) {
	<-c.callLock
	finish := func() {
		c.callLock.Release()
		c.Close()
		endTurn()
	}
	if !c.owed {
		finish()
		return
	}
	go func() {
		defer finish()
		_, _ = c.awaitReply(context.Background(), &wait.Wait{End: c.ctx, Peer: c}, "the reply to a cancelled request")
	}()
}
