package main

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// A listing is the status of all locks at one time, in the order of their names.
type listing struct {
	text  bytes.Buffer // a lockStatus and a comma for each name
	names []string
	ends  []int // where each name's text ends
}

// fill replaces the listing, and uses its memory again.
func (l *listing) fill(claims []lock.Claim) {
	l.text.Reset()
	l.text.Grow(128 * len(claims)) // enough for the usual names
	l.names, l.ends = slices.Grow(l.names[:0], len(claims)), slices.Grow(l.ends[:0], len(claims))
	encoder := json.NewEncoder(&l.text)
	entry := lockStatus{Holders: []claimStatus{}, Waiters: []claimStatus{}}
	for i, c := range claims {
		if i%1024 == 1023 { // Or a long listing would delay the replies about a loss.
			runtime.Gosched()
		}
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
		_ = encoder.Encode(&entry)           // It has only strings and numbers.
		l.text.Bytes()[l.text.Len()-1] = ',' // in place of the newline
		l.names, l.ends = append(l.names, c.Name), append(l.ends, l.text.Len())
		entry = lockStatus{Holders: entry.Holders[:0], Waiters: entry.Waiters[:0]}
	}
}

// A lister gives all clients their pages from the latest listing. So it has two listings,
// however many clients ask and however slowly they read.
type lister struct {
	claims func() []lock.Claim
	begun  atomic.Uint64 // how many listings have been begun

	making    sync.Mutex
	next      listing
	readers   int
	notBefore time.Time // Until then no listing is made, so that the present readers can run and new ones share the next.

	mu     sync.Mutex
	latest listing
}

// open makes sure that, until close, the latest listing is no older than this call.
func (l *lister) open() {
	before := l.begun.Load()
	l.making.Lock()
	defer l.making.Unlock()
	if l.readers++; l.readers > 1 {
		if l.begun.Load() > before {
			return
		}
		time.Sleep(time.Until(l.notBefore))
	}
	l.begun.Add(1)
	start := time.Now()
	l.next.fill(l.claims())
	l.notBefore = time.Now().Add(min(3*time.Since(start), time.Second))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest, l.next = l.next, l.latest
}

func (l *lister) close() {
	l.making.Lock()
	defer l.making.Unlock()
	if l.readers--; l.readers == 0 { // so nobody holds mu
		l.latest, l.next = listing{}, listing{}
	}
}

// appendPage appends about pageBytes of the locks that follow the name after, which is
// empty at first. It returns the last name, or an empty one at the end of the list.
func (l *lister) appendPage(page []byte, after string) (_ []byte, last string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	names, ends, start := l.latest.names, l.latest.ends, 0
	first := sort.Search(len(names), func(i int) bool { return names[i] > after })
	if first == len(names) {
		return page, ""
	}
	if first > 0 {
		start = ends[first-1]
	}
	if after != "" {
		page = append(page, ',')
	}
	final := len(names) - 1
	if i := sort.SearchInts(ends, start+pageBytes); i < final {
		final, last = i, names[i]
	}
	return append(page, l.latest.text.Bytes()[start:ends[final]-1]...), last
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
		State: now.State.String(), Error: lockhost.Problem(now), View: now.View, Members: lockhost.ViewMembers(now.Members),
		Awaited: cli.Members(now.Awaited), Excluded: cli.Members(now.Excluded), Silent: cli.Members(now.Silent),
		Fencing: append([]ipc.NodeID{}, now.Fencing...), Locks: []lockStatus{},
	}})
	page, last := s.lister.appendPage(bytes.TrimSuffix(page, []byte(end)), "")
	for last != "" && !s.out.broken.Load() {
		s.out.sendPart(page, false)
		s.awaitRoom()
		runtime.Gosched() // Or each reader would delay a loss by a time slice.
		page, last = s.lister.appendPage(page[:0], last)
	}
	s.out.sendPart(slices.Concat(page, []byte(end+"\n")), true)
}
