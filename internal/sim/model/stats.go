package model

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// serviceNumbers holds each service at the index that the statistics know it by.
var serviceNumbers = []Service{0: CMap, 1: CFG, 2: CPG, 3: Quorum, 5: VoteQuorum}

// keys returns the map that the client has selected.
func (c *Client) keys() map[string]value {
	if !c.cmap.stats {
		return c.d.keys
	}
	keys := c.d.connectionStats()
	for _, key := range c.d.freedKeys() {
		keys[key] = u64Value(0)
	}
	return keys
}

// connectionStats returns the part of the statistics that is simulated.
func (d *daemon) connectionStats() map[string]value {
	keys := map[string]value{"stats.ipcs.global.active": u64Value(uint64(len(d.clients)))}
	for _, c := range d.clients {
		keys[c.statsKey()] = u64Value(c.requests)
	}
	return keys
}

// statsKey lists every connection under pid 0, since the model knows no pids.
func (c *Client) statsKey() string {
	return fmt.Sprintf("stats.ipcs.service%d.0.%#x.requests", slices.Index(serviceNumbers, c.service), c.address)
}

// freeAddress uses the addresses of closed connections again, as malloc does.
func (d *daemon) freeAddress() int {
	address := 1
	for slices.ContainsFunc(d.clients, func(c *Client) bool { return c.address == address }) {
		address++
	}
	return address
}

// statsWalks returns the iterators that stand on a key of the statistics.
func (d *daemon) statsWalks() (walks []*walk) {
	for c := range d.clientsOf(CMap) {
		for _, w := range c.cmap.walks {
			if c.cmap.stats && w.last != "" && !w.ended {
				walks = append(walks, w)
			}
		}
	}
	return walks
}

// removeStats follows a disconnection. A key that is removed twice under an iterator is
// freed in every release. A real daemon crashes only at that iterator's next step.
func (c *Client) removeStats() {
	for _, w := range c.d.statsWalks() {
		switch {
		case w.last != c.statsKey():
		case w.removed:
			c.d.end(Crash, fmt.Sprintf("crashed, as the key %s was removed twice under an iterator", w.last))
			return
		default:
			w.removed = true
		}
	}
}

// freedKeys returns the keys of closed connections on which an iterator stands. Up to
// 3.1.3 the daemon has freed those, but they are still in its map.
func (d *daemon) freedKeys() (freed []string) {
	live := d.connectionStats()
	for _, w := range d.statsWalks() {
		if _, ok := live[w.last]; !ok && d.version <= V312 {
			freed = append(freed, w.last)
		}
	}
	return freed
}

// crashesOn crashes the daemon if the client is about to read a freed key. A real one
// crashes only if the memory has been used again.
func (c *Client) crashesOn(key string) bool {
	if !c.cmap.stats || !slices.Contains(c.d.freedKeys(), key) {
		return false
	}
	c.d.end(Crash, fmt.Sprintf("crashed on the freed key %s, on which another iterator stands", key))
	return true
}

// notOnStats limits a request to the configuration map.
func notOnStats(serve func(*Client, *wire.Reader)) func(*Client, *wire.Reader) {
	return func(c *Client, r *wire.Reader) {
		if c.cmap.stats {
			c.d.logf("cmap request %d is not simulated on the statistics map", r.ID())
			c.refuse(ipc.CodeNotSupported)
			return
		}
		serve(c, r)
	}
}
