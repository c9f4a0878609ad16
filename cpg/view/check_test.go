package view

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// A Record is what one Group has seen and sent. The tests on real clusters use
// the same checker as the model.
type Record struct {
	Events []Event
	// Accepted has the view of each message that a send has accepted, by label.
	Accepted map[string]ID
}

// These let the external tests make what Check expects.
var (
	StateOf = stateOf
	Label   = label
)

// A memberView is one member's time in an announced view.
type memberView struct {
	self      Member
	view      *View
	joined    []Member
	previous  *memberView // the installed one before it, in the same epoch
	installed bool
	delivered []string
}

type checker struct {
	memberViews map[string]map[Member]*memberView // by view
	delivered   map[string]bool
	lost        []string
}

func key(v *View) string { return fmt.Sprintf("%#v", *v) }

// Check returns the first breach of the package's promises in the records of
// groups whose last epochs have ended.
func Check(records []Record) error {
	c := checker{memberViews: map[string]map[Member]*memberView{}, delivered: map[string]bool{}}
	sentIn := map[string]ID{}
	for _, r := range records {
		for label, id := range r.Accepted {
			sentIn[label] = id
		}
	}
	for _, r := range records {
		s := streamChecker{checker: &c, sentIn: sentIn, accepted: r.Accepted, accounted: map[string]bool{}}
		for i, e := range r.Events {
			if err := s.take(e); err != nil {
				return fmt.Errorf("%v, event %d (%v, %v): %w", s.self, i, e.Kind, e.View, err)
			}
		}
		if len(s.accounted) != len(r.Accepted) {
			return fmt.Errorf("%v: of %d accepted messages, %d are accounted for", s.self, len(r.Accepted), len(s.accounted))
		}
	}
	for _, label := range c.lost {
		if c.delivered[label] {
			return fmt.Errorf("message %s was reported lost, and delivered", label)
		}
	}
	for _, memberViews := range c.memberViews {
		for _, s := range memberViews {
			if err := s.agrees(memberViews, records); err != nil {
				return fmt.Errorf("%v in %v: %w", s.self, s.view, err)
			}
		}
	}
	return nil
}

// A streamChecker follows one group's events.
type streamChecker struct {
	*checker
	sentIn, accepted map[string]ID
	accounted        map[string]bool

	self                          Member
	lastID                        ID
	announced, installed, running *memberView
	mayAct                        bool
	leftOut                       []Member // They had ReasonExcluded, and have not gone or come back.
}

func (s *streamChecker) take(e Event) error {
	switch e.Kind {
	case Connected:
		if e.From == s.self {
			return errors.New("the incarnation is not new")
		}
		s.self, s.announced, s.installed, s.leftOut = e.From, nil, nil, nil
	case Exchange:
		return s.exchange(e)
	case Installed:
		return s.install(e)
	case Message:
		return s.message(e)
	case Ended:
		if s.running == nil || s.running.view != e.View {
			return errors.New("that view is not running")
		}
		s.running = nil
	case Lost:
		s.lost = append(s.lost, label(e.Data))
		if s.accepted[label(e.Data)] != e.View.ID {
			return fmt.Errorf("%s was not sent in that view", label(e.Data))
		}
		return s.account(e.Data)
	case QuorumLost:
		if !s.mayAct || e.Err == nil {
			return errors.New("there was no quorum to lose, or no reason")
		}
		s.mayAct = false
	case Disconnected:
		if s.mayAct || s.running != nil {
			return errors.New("QuorumLost or Ended is missing")
		}
		for _, message := range e.Unconfirmed {
			if err := s.account(message); err != nil {
				return err
			}
		}
	case Foreign:
		return e.Err
	}
	return nil
}

func (s *streamChecker) account(message []byte) error {
	l := label(message)
	if _, ours := s.accepted[l]; !ours || s.accounted[l] {
		return fmt.Errorf("%s is not ours, or has two fates", l)
	}
	s.accounted[l] = true
	return nil
}

func (s *streamChecker) exchange(e Event) error {
	switch {
	case e.View.ID <= s.lastID:
		return fmt.Errorf("the id is not above %d", s.lastID)
	case s.running != nil, s.mayAct && !e.View.Quorate:
		return errors.New("Ended or QuorumLost is missing")
	case !slices.Contains(e.View.Members, s.self):
		return errors.New("this member is not in it")
	}
	for l, id := range s.accepted {
		if id <= s.lastID && !s.accounted[l] {
			return fmt.Errorf("the fate of %s is still open", l)
		}
	}
	if err := s.departures(e); err != nil {
		return err
	}
	s.lastID, s.announced = e.View.ID, &memberView{self: s.self, view: e.View, joined: e.Joined, previous: s.installed}
	if s.memberViews[key(e.View)] == nil {
		s.memberViews[key(e.View)] = map[Member]*memberView{}
	}
	s.memberViews[key(e.View)][s.self] = s.announced
	return nil
}

// departures checks that Left has just the former members that have gone or were left out.
func (s *streamChecker) departures(e Event) error {
	var previous []Member
	if s.announced != nil {
		previous = s.announced.view.Members
	}
	for _, d := range e.Left {
		switch wasMember := slices.Contains(previous, d.Member); {
		case d.Reason == ReasonExcluded && (!wasMember || !slices.Contains(e.View.Excluded, d.Member.Member)):
			return fmt.Errorf("%v was no member, or is not left out", d)
		case !wasMember && !slices.Contains(s.leftOut, d.Member):
			return fmt.Errorf("%v was no member", d)
		}
	}
	var leftOut []Member
	for _, m := range slices.Concat(previous, s.leftOut) {
		i := slices.IndexFunc(e.Left, func(d Departure) bool { return d.Member == m })
		switch {
		case i >= 0 && e.Left[i].Reason == ReasonExcluded:
			leftOut = append(leftOut, m)
		case i >= 0, slices.Contains(e.View.Members, m):
		case slices.Contains(s.leftOut, m) && slices.Contains(e.View.Excluded, m.Member):
			leftOut = append(leftOut, m)
		default:
			return fmt.Errorf("%v has gone unreported", m)
		}
	}
	s.leftOut = leftOut
	return nil
}

func (s *streamChecker) install(e Event) error {
	if s.announced == nil || s.announced.view != e.View || s.announced == s.installed || len(e.States) != len(e.View.Members) {
		return errors.New("it does not follow its Exchange")
	}
	for i, m := range e.View.Members {
		if e.States[i].From != m || !bytes.Equal(e.States[i].Data, stateOf(m, e.View)) {
			return fmt.Errorf("%v has not handed over that state for this view", m)
		}
	}
	s.announced.installed = true
	s.installed, s.running, s.mayAct = s.announced, s.announced, e.View.Quorate
	return nil
}

func (s *streamChecker) message(e Event) error {
	l := label(e.Data)
	if s.running == nil || s.running.view != e.View || s.sentIn[l] != e.View.ID || !slices.Contains(e.View.Members, e.From) {
		return fmt.Errorf("%s, sent in view %d, is out of its view", l, s.sentIn[l])
	}
	s.running.delivered, s.delivered[l] = append(s.running.delivered, l), true
	if e.From == s.self {
		return s.account(e.Data)
	}
	return nil
}

// agrees compares a memberView with the other members' in the same view.
func (s *memberView) agrees(memberViews map[Member]*memberView, records []Record) error {
	for _, r := range records {
		var sent []string
		got := among(s.delivered, func(l string) bool { return r.Accepted[l] != 0 })
		for l, id := range r.Accepted {
			if got != nil && id == s.view.ID {
				sent = append(sent, l)
			}
		}
		if slices.Sort(sent); len(got) > len(sent) || !slices.Equal(got, sent[:len(got)]) {
			return errors.New("a sender's messages have a gap, a repeat or another order")
		}
	}
	if s.installed && len(memberViews) != len(s.view.Members) {
		return fmt.Errorf("it ran, but was announced to only %d members", len(memberViews))
	}
	for _, other := range memberViews {
		if !slices.Equal(common(s.delivered, other.delivered), common(other.delivered, s.delivered)) {
			return fmt.Errorf("%v has another order", other.self)
		}
		a, b := s.previous, other.previous
		together := a != nil && b != nil && key(a.view) == key(b.view) && slices.Equal(a.delivered, b.delivered)
		if together == slices.Contains(s.joined, other.self) {
			return fmt.Errorf("Joined is wrong about %v, which has passed together: %v", other.self, together)
		}
	}
	return nil
}

func among(labels []string, keep func(string) bool) (kept []string) {
	for _, l := range labels {
		if keep(l) {
			kept = append(kept, l)
		}
	}
	return kept
}

// common returns the labels of a that are in b too.
func common(a, b []string) []string {
	set := map[string]bool{}
	for _, l := range b {
		set[l] = true
	}
	return among(a, func(l string) bool { return set[l] })
}
