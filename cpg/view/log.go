package view

import (
	"github.com/go-corosync/corosync/cpg"
)

// logView logs a newly installed view if it is remarkable. The caller holds mu.
func (g *Group) logView(v *View) {
	var excluded []cpg.Member
	if g.lastView != nil {
		excluded = g.lastView.Excluded
	}
	switch {
	case without(v.Excluded, excluded) != nil:
		g.log.Warn("installed a view without processes that do not answer", "view", v.ID, "excluded", v.Excluded)
	case g.loggedOverdue:
		g.log.Info("installed the view that was held up", "view", v.ID)
	}
}

// reportOverdue tells the program and the log what holds up the next view. The caller holds mu.
func (g *Group) reportOverdue() {
	g.machine.overdue()
	awaited, why := g.machine.whyOverdue()
	g.log.Warn("the next view is held up", "awaited", awaited, "cause", why)
	g.loggedOverdue = true
}
