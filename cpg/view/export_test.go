package view

// HasPacketsInFlight tells tests that a message has been handed to package cpg.
func (g *Group) HasPacketsInFlight() bool { return g.group.Stats().PendingBytes > 0 }
