package core

import (
	"log/slog"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

func (c *Core) votes() bool     { return c.roster.Member(c.head.ID).Votes() }
func (c *Core) majority() int   { return len(c.roster.IDs(format.Voter))/2 + 1 }
func (c *Core) hasLeader() bool { return c.leading() || c.peer(c.soft.Lead) != nil }

// hasMajority reports whether enough voters are heard to elect a leader.
func (c *Core) hasMajority() bool { return c.mostPresent(c.roster.IDs(format.Voter)) }

func (c *Core) mostPresent(ids []uint64) bool {
	present := 0
	for _, id := range ids {
		if c.present(id) {
			present++
		}
	}
	return present > len(ids)/2
}

func (c *Core) resetElectionTimer() {
	c.electionTicks = ElectionTicks + 2 + c.cfg.Random.IntN(ElectionTicks)
}

func (c *Core) tickElection() {
	if c.leading() {
		c.raft.Tick()
		c.transferLeadIfStuck()
		return
	}
	if c.electionTicks--; c.electionTicks <= 0 {
		c.campaign()
	}
}

func (c *Core) campaign() {
	// A replica that is starting first hears whether another cluster has taken its place.
	if _, err := c.superseded(); err != nil || c.refusal != nil || !c.established() && c.listening() {
		return
	}
	c.resetElectionTimer()
	_ = c.raft.ForgetLeader() // These two never fail, and do nothing where they do not apply.
	_ = c.raft.Campaign()
}

// noteHello takes the hello of a replica of this cluster.
func (c *Core) noteHello(p *peer, newcomer bool) {
	switch leader, leading := p.id() == c.soft.Lead, p.hello.Is(format.Leading); {
	case leader && leading:
		c.resetElectionTimer()
		if c.network.idleTicks >= TicksPerSecond/2 {
			c.countTick()
		}
	case leader && p.hello.Term == c.log.state.Term: // It has stepped down, or restarted.
		c.leaderGone()
	case newcomer && !leading:
		c.hastenElection()
	}
}

// leaderGone lets this replica vote for another at once.
func (c *Core) leaderGone() {
	_ = c.raft.ForgetLeader() // It never fails.
	c.hastenElection()
}

// hastenElection brings an election forward, if there is no leader. The present voter on the
// lowest node begins. The others follow one by one, in case its log is too short.
func (c *Core) hastenElection() {
	if status := c.raft.BasicStatus(); status.Lead != raft.None || status.RaftState == raft.StateCandidate {
		return
	}
	rank := 0
	for _, m := range c.roster.Members {
		if m.Votes() && m.Node < c.cfg.Node && c.present(m.ID) {
			rank++
		}
	}
	if rank == 0 {
		c.campaign()
	}
	c.electionTicks = min(c.electionTicks, 2+rank)
}

func (c *Core) leaderChanged(soft raft.SoftState) {
	if soft.Lead != c.soft.Lead && soft.Lead != raft.None {
		c.resetElectionTimer()
		c.stats.LeaderChanges++
		c.logf(slog.LevelInfo, "node %d leads", c.roster.Member(soft.Lead).Node)
	}
	if c.leading() != (soft.RaftState == raft.StateLeader) {
		c.network.helloDue, c.changes.due = true, true
	}
	c.soft = soft
}

// transferLeadIfStuck hands the lead to a replica that is further on, if this one's Machine
// or disk does not keep up.
func (c *Core) transferLeadIfStuck() {
	w := c.log.current
	if w != nil {
		w.ticks++
	}
	if c.backlogged() || w != nil && w.ticks > 2*ElectionTicks {
		c.transferLead(c.log.applied + 1)
	}
}

// transferLead hands the lead to a voter that has all that is committed, and has applied an index.
func (c *Core) transferLead(applied uint64) {
	var successor uint64
	c.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		p := c.peer(id)
		if p != nil && c.roster.Member(id).Roles&format.Voter != 0 && pr.Match >= c.log.state.Commit && p.hello.Applied >= applied {
			successor = id
		}
	})
	if successor != raft.None {
		c.raft.TransferLeader(successor)
	}
}
