package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// A monitor prints what the members see, and lets the scenario wait for it.
type monitor struct {
	json    bool
	start   time.Time
	members []*member
	changed chan struct{}

	mu       sync.Mutex // also guards the members' size and messages
	err      error
	finished bool // the members are only closing now
}

type member struct {
	name     string
	group    *cpg.Group
	size     int      // of the group, as this member knows it
	messages []string // of the present round
}

func (s *monitor) add(name string, g *cpg.Group) *member {
	m := &member{name: name, group: g}
	s.members = append(s.members, m)
	return m
}

// A line is one line of the demo in JSON.
type line struct {
	Seconds float64 `json:"seconds"`
	Kind    string  `json:"kind"`
	Name    string  `json:"name,omitzero"`
	Text    string  `json:"text"`
}

// print is called with mu held.
func (s *monitor) print(kind, name, text string) {
	l := line{time.Since(s.start).Round(time.Millisecond).Seconds(), kind, name, text}
	var err error
	switch {
	case s.json:
		err = cli.PrintJSON(l)
	case name == "":
		err = cli.Printf("\n%6.3fs  %s\n", l.Seconds, text)
	default:
		err = cli.Printf("%6.3fs    %s  %-12s  %s\n", l.Seconds, name, kind, text)
	}
	s.err = cmp.Or(s.err, err)
}

func (s *monitor) step(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.print("step", "", text)
}

func (s *monitor) stopPrinting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
}

// follow is all that a member does to survive the daemon: it keeps reading.
func (s *monitor) follow(ctx context.Context, m *member) {
	for e, err := range m.group.Events(ctx) {
		s.mu.Lock()
		s.err = cmp.Or(s.err, err)
		if text := m.apply(e); text != "" && !s.finished {
			s.print(e.Kind.String(), m.name, text)
		}
		s.mu.Unlock()
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

// apply updates the member, and describes an event that is worth showing.
func (m *member) apply(e cpg.Event) string {
	switch e.Kind {
	case cpg.Connected:
		return fmt.Sprintf("epoch %d", e.Epoch)
	case cpg.MembersChanged:
		m.size = len(e.Members)
		return fmt.Sprintf("now %d: %v", m.size, slices.Concat(e.Joined, e.Left))
	case cpg.Message:
		m.messages = append(m.messages, string(e.Data))
		return string(e.Data)
	case cpg.Disconnected:
		m.size = 0
		return e.Err.Error()
	}
	return ""
}

// await waits until done holds for all the members.
func (s *monitor) await(ctx context.Context, members []*member, done func(*member) bool) error {
	for {
		s.mu.Lock()
		waiting, err := slices.ContainsFunc(members, func(m *member) bool { return !done(m) }), s.err
		s.mu.Unlock()
		if !waiting || err != nil {
			return err
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitGroup waits until the members see each other, and nobody else.
func (s *monitor) awaitGroup(ctx context.Context, members []*member) error {
	return s.await(ctx, members, func(m *member) bool { return m.size == len(members) })
}

// exchange has each member send a message, and checks the order that they see.
func (s *monitor) exchange(ctx context.Context, members []*member, text string) error {
	var senders sync.WaitGroup
	errs := make([]error, len(members))
	for i, m := range members {
		senders.Go(func() { errs[i] = m.group.SendConfirmed(ctx, fmt.Appendf(nil, "%s, from %s", text, m.name)) })
	}
	senders.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := s.await(ctx, members, func(m *member) bool { return len(m.messages) == len(members) }); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	order := members[0].messages
	for _, m := range members {
		if !slices.Equal(m.messages, order) {
			return fmt.Errorf("%s saw %q, but %s saw %q", m.name, m.messages, members[0].name, order)
		}
		m.messages = nil
	}
	return nil
}
