package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-corosync/corosync/cpg"
)

// refuse takes a vote from a release that is too old. There is then no view on either
// side until that process has gone, because this member does not count the vote and so
// never hands over a state. The process is not left out, since it would not notice that,
// and would go on using what it has.
func (m *machine) refuse(old Member, wasInView bool) {
	process := []cpg.Member{old.Member}
	m.tooOld = within(m.members, slices.Concat(m.tooOld, process))
	if slices.Contains(m.excluded, old.Member) {
		m.excluded = without(m.excluded, process)
		m.abandonRound()
	}
	// It may own something, so the program is told of it in Overdue, and later in Left.
	if wasInView && !slices.Contains(m.announced, old) {
		m.announced = append(m.announced, old)
	}
}

// tooOldError names the processes that are refused, or is nil.
func (m *machine) tooOldError() error {
	if m.tooOld == nil {
		return nil
	}
	var places []string
	for _, p := range m.tooOld {
		places = append(places, fmt.Sprintf("node %d (pid %d)", p.Node, p.PID))
	}
	return fmt.Errorf("the release on %s is too old to share a group with this one; stop or upgrade it there", strings.Join(places, " and "))
}
