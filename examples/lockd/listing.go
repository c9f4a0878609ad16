package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// A listing is the status of all locks at one time, in the order of their names.
type listing []listedLock

type listedLock struct {
	name string
	json []byte // a lockStatus
}

func newListing(claims []lock.Claim) listing {
	l := make(listing, 0, len(claims))
	entry := lockStatus{Holders: []claimStatus{}, Waiters: []claimStatus{}}
	for i, c := range claims {
		list := &entry.Waiters
		if c.Held {
			list = &entry.Holders
		}
		*list = append(*list, claimStatus{cli.Member{Node: c.Member.Node, PID: c.PID}, c.Mode.String(), c.Token})
		if i+1 < len(claims) && claims[i+1].Name == c.Name {
			continue
		}
		if entry.Name = c.Name; !utf8.ValidString(c.Name) {
			entry.NameBytes = []byte(c.Name)
		}
		text, _ := json.Marshal(&entry) // It has only strings and numbers.
		l = append(l, listedLock{c.Name, text})
		entry = lockStatus{Holders: entry.Holders[:0], Waiters: entry.Waiters[:0]}
	}
	return l
}

// appendPage appends about pageBytes of the locks that follow the name after, which is
// empty at first. It returns the last name, or an empty one at the end of the list.
func (l listing) appendPage(page []byte, after string) (_ []byte, last string) {
	for _, entry := range l[sort.Search(len(l), func(i int) bool { return l[i].name > after }):] {
		if cmp.Or(last, after) != "" {
			page = append(page, ',')
		}
		if page, last = append(page, entry.json...), entry.name; len(page) >= pageBytes {
			return page, last
		}
	}
	return page, ""
}

// A lister gives all clients their pages from the latest listing. So however many ask,
// and however slowly they read, one listing is kept and one more is being made.
type lister struct {
	claims func() []lock.Claim
	begun  atomic.Uint64 // how many listings
	latest atomic.Pointer[listing]

	mu      sync.Mutex // It is held while a listing is made.
	readers int
}

// open makes sure that, until close, the latest listing is no older than this call.
func (l *lister) open() {
	before := l.begun.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readers++; l.readers == 1 || l.begun.Load() == before {
		l.begun.Add(1)
		made := newListing(l.claims())
		l.latest.Store(&made)
	}
}

func (l *lister) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readers--; l.readers == 0 {
		l.latest.Store(nil)
	}
}

// sendStatus sends the status a page at a time, as fast as the client reads it.
func (s *session) sendStatus(id uint64) {
	if s.out.broken.Load() {
		return
	}
	s.lister.open()
	defer s.lister.close()
	var now lock.Status
	if ms := s.member.Current(); ms != nil {
		now = ms.Status()
	}
	const end = "]}}" // The list of locks is the last field.
	page, _ := json.Marshal(reply{ID: id, Event: eventStatus, Status: &status{
		State: now.State.String(), View: now.View, Members: lockhost.Members(now.Members),
		Awaited: lockhost.Processes(now.Awaited), Excluded: lockhost.Processes(now.Excluded),
		Fencing: append([]ipc.NodeID{}, now.Fencing...), Locks: []lockStatus{},
	}})
	page, last := s.lister.latest.Load().appendPage(bytes.TrimSuffix(page, []byte(end)), "")
	for last != "" && !s.out.broken.Load() {
		s.out.sendPart(page, false)
		s.awaitRoom()
		page, last = s.lister.latest.Load().appendPage(page[:0], last)
	}
	s.out.sendPart(slices.Concat(page, []byte(end+"\n")), true)
}
