package core

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// A Line is for the program's log.
type Line struct {
	Level slog.Level
	Text  string
}

func line(level slog.Level, format string, args ...any) Line {
	return Line{level, fmt.Sprintf(format, args...)}
}

func (c *Core) logf(level slog.Level, format string, args ...any) {
	c.out.Log = append(c.out.Log, line(level, format, args...))
}

// problemSeconds is how long a problem lasts before it is logged, so that a start or an
// election is not.
const problemSeconds = 3

// reportProblems runs once a second. It logs each problem once, and the end of the last.
func (c *Core) reportProblems() {
	seconds := map[Line]int{}
	for _, problem := range c.problems(c.Status()) {
		if seconds[problem] = c.problemSeconds[problem] + 1; seconds[problem] == problemSeconds {
			c.out.Log, c.unhealthy = append(c.out.Log, problem), true
		}
	}
	if c.problemSeconds = seconds; c.unhealthy && len(seconds) == 0 && c.network.connected {
		c.unhealthy = false
		c.logf(slog.LevelInfo, "all is well again")
	}
}

// problems returns what an operator should know. The group logs what is wrong with corosync.
func (c *Core) problems(s Status) (lines []Line) {
	add := func(level slog.Level, format string, args ...any) {
		lines = append(lines, line(level, format, args...))
	}
	if !s.Connected {
		return nil
	}
	switch p := c.dispute(); {
	case len(c.network.unreadable) > 0: // The others may well be committing.
		add(slog.LevelWarn, "%s%s", c.unreadableText(), c.missingText(s))
	case c.raft == nil:
		add(slog.LevelWarn, "%s", c.firstStartObstacle(s))
	case p != nil:
		add(slog.LevelError, "%s", c.disputeText(p))
	case c.roster.Member(c.head.ID).Roles == 0 && s.Leader != 0 && !slices.Contains(s.Voters, s.Node):
		add(slog.LevelWarn, "this node is no voter, and gets no state until AddVoter is called")
	case s.Voting && !c.hasMajority():
		add(slog.LevelError, "there is no majority, so nothing is committed%s", c.missingText(s))
	case s.Leader == 0:
		add(slog.LevelError, "there is no leader, so nothing is committed%s", c.missingText(s))
	case len(s.Missing) > 0:
		add(slog.LevelWarn, "commands are committed, but with fewer voters to spare%s", c.missingText(s))
	}
	if len(s.Voters) == 2 && s.Voting {
		add(slog.LevelWarn, "two voters need each other for every command, also with two_node or a quorum device; add a third to outlast the loss of one")
	}
	if len(s.Lagging) > 0 && s.Leader == s.Node {
		add(slog.LevelWarn, "the replicas on nodes %v are behind", s.Lagging)
	}
	return lines
}

func (c *Core) disputeText(p *peer) string {
	return fmt.Sprintf("nodes %d and %d have different states, and serve nothing until more voters show which is right, or you stop the wrong one; %s", c.cfg.Node, p.member.Node, p.cause)
}

func (c *Core) missingText(s Status) (text string) {
	if len(s.Missing) > 0 {
		text = fmt.Sprintf("; of the voters %v, %v are missing", s.Voters, s.Missing)
	}
	if len(s.Unreachable) > 0 {
		text += fmt.Sprintf("; nodes %v are not in corosync's ring", s.Unreachable)
	}
	// Only a voter knows who the voters are. Those that are merely down may come back.
	emptied := slices.DeleteFunc(slices.Clone(s.Missing), func(node ipc.NodeID) bool {
		return c.findPeer(func(p *peer) bool { return p.member.Node == node && !p.hello.Is(format.Voting) }) == nil
	})
	if s.Voting && s.Leader == 0 && len(s.Voters)-len(emptied) < c.majority() {
		text += fmt.Sprintf("; nodes %v have new directories, which only a majority can let vote, so see Recover if their old ones are gone for good", emptied)
	}
	return text
}

func (c *Core) unreadableText() string {
	var earlier, later []ipc.NodeID
	for m, version := range c.network.unreadable {
		if version < format.FrameVersion {
			earlier = append(earlier, m.Node)
		} else {
			later = append(later, m.Node)
		}
	}
	switch {
	case later != nil:
		return fmt.Sprintf("nodes %v run a later release, whose messages this one cannot read", sorted(later))
	case earlier != nil:
		return fmt.Sprintf("nodes %v run an earlier release, and work with this one only once they are upgraded", sorted(earlier))
	}
	return ""
}

// obstacle says what a call is waiting for.
func (c *Core) obstacle(call *Call) string {
	s := c.Status()
	if !s.Connected {
		return "waiting for corosync"
	}
	var text string
	if c.raft == nil && !s.Stalled {
		text = c.firstStartObstacle(s)
	} else {
		text = c.mainObstacle(call, s) + c.missingText(s)
	}
	if len(s.Foreign) > 0 {
		text += fmt.Sprintf("; the replicas on nodes %v have directories of another cluster", s.Foreign)
	}
	if len(s.Diverged) > 0 {
		text += fmt.Sprintf("; the state on nodes %v has diverged", s.Diverged)
	}
	if unreadable := c.unreadableText(); unreadable != "" {
		text += "; " + unreadable
	}
	return text
}

func (c *Core) firstStartObstacle(s Status) string {
	other := c.findPeer(func(p *peer) bool { return !slices.Equal(p.hello.Voters, c.cfg.Voters) })
	switch {
	case c.findPeer(func(p *peer) bool { return p.hello.Is(format.Active) }) != nil:
		return "this replica is empty, and waits for the others to have a leader"
	case other != nil:
		return fmt.Sprintf("the first start needs the same Voters on all nodes, but node %d has %v and this one %v", other.member.Node, other.hello.Voters, c.cfg.Voters)
	case !c.mayBegin():
		return fmt.Sprintf("this replica is empty, and waits for the cluster, which may be on other nodes than the Voters %v; if there has never been one, call Bootstrap once", c.cfg.Voters)
	case len(s.Missing) == 0 && c.unheard():
		return "the first start waits to hear all processes in the group"
	default:
		return "the first start waits for all voters" + c.missingText(s)
	}
}

func (c *Core) mainObstacle(call *Call, s Status) string {
	sameNode := c.findPeer(func(p *peer) bool { return p.member.Node == c.cfg.Node })
	switch p := c.dispute(); {
	case s.Stalled:
		return "waiting for corosync to pass messages on"
	case p != nil:
		return c.disputeText(p)
	case !s.Voting && sameNode != nil:
		return fmt.Sprintf("process %v has a replica of this name on this node too, and only one can vote", sameNode.member)
	case s.FetchTotalBytes > 0:
		return fmt.Sprintf("this replica has fetched %d of a snapshot's %d bytes", s.FetchedBytes, s.FetchTotalBytes)
	case s.Leader == 0:
		return "there is no leader"
	case !s.Voting && !c.hasLeader() && !slices.Contains(s.Voters, s.Node) && call.Kind != AddVoter:
		return fmt.Sprintf("node %d leads, but has not taken this replica in; a new node needs AddVoter", s.Leader)
	case call.Kind == AddVoter && !slices.Contains(s.Voters, call.Node):
		return fmt.Sprintf("waiting for a replica on node %d to run and catch up", call.Node)
	case call.Kind == RemoveVoter && slices.Contains(s.Voters, call.Node):
		return "waiting for a majority of the voters that would remain"
	case s.Applied < c.log.handed:
		return "waiting for the Machine"
	case !s.Voting:
		return "this replica is catching up in order to vote"
	default:
		return "waiting for a majority"
	}
}
