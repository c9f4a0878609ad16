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

func (mon *monitor) add(name string, g *cpg.Group) *member {
	m := &member{name: name, group: g}
	mon.members = append(mon.members, m)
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
func (mon *monitor) print(kind, name, text string) {
	l := line{time.Since(mon.start).Round(time.Millisecond).Seconds(), kind, name, text}
	var err error
	switch {
	case mon.json:
		err = cli.PrintJSON(l)
	case name == "":
		err = cli.Printf("\n%6.3fs  %s\n", l.Seconds, text)
	default:
		err = cli.Printf("%6.3fs    %s  %-12s  %s\n", l.Seconds, name, kind, text)
	}
	mon.err = cmp.Or(mon.err, err)
}

func (mon *monitor) step(text string) {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	mon.print("step", "", text)
}

func (mon *monitor) stopPrinting() {
	mon.mu.Lock()
	defer mon.mu.Unlock()
	mon.finished = true
}

// follow is all that a member does to survive the daemon: it keeps reading.
func (mon *monitor) follow(ctx context.Context, m *member) {
	for e, err := range m.group.Events(ctx) {
		mon.mu.Lock()
		mon.err = cmp.Or(mon.err, err)
		if text := m.apply(e); text != "" && !mon.finished {
			mon.print(e.Kind.String(), m.name, text)
		}
		mon.mu.Unlock()
		select {
		case mon.changed <- struct{}{}:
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
func (mon *monitor) await(ctx context.Context, members []*member, done func(*member) bool) error {
	for {
		mon.mu.Lock()
		waiting, err := slices.ContainsFunc(members, func(m *member) bool { return !done(m) }), mon.err
		mon.mu.Unlock()
		if !waiting || err != nil {
			return err
		}
		select {
		case <-mon.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitGroup waits until the members see each other, and nobody else.
func (mon *monitor) awaitGroup(ctx context.Context, members []*member) error {
	return mon.await(ctx, members, func(m *member) bool { return m.size == len(members) })
}

// exchange has each member send a message, and checks the order that they see.
func (mon *monitor) exchange(ctx context.Context, members []*member, text string) error {
	var senders sync.WaitGroup
	errs := make([]error, len(members))
	for i, m := range members {
		senders.Go(func() { errs[i] = m.group.SendConfirmed(ctx, fmt.Appendf(nil, "%s, from %s", text, m.name)) })
	}
	senders.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := mon.await(ctx, members, func(m *member) bool { return len(m.messages) == len(members) }); err != nil {
		return err
	}
	mon.mu.Lock()
	defer mon.mu.Unlock()
	order := members[0].messages
	for _, m := range members {
		if !slices.Equal(m.messages, order) {
			return fmt.Errorf("%s saw %q, but %s saw %q", m.name, m.messages, members[0].name, order)
		}
		m.messages = nil
	}
	return nil
}
