package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
)

var daemons = []cpg.Member{{Node: 1, PID: 1}, {Node: 2, PID: 2}, {Node: 3, PID: 3}}

// clientOf returns a client whose group has one daemon for each state of db. The lock space has all three daemons.
func clientOf(settings policy.Settings, states ...policy.State) *client {
	c := &client{holders: map[string]cpg.Member{}, View: policy.View{Nodes: cmap.NodeList{{ID: 1, Name: "n1"}, {ID: 2, Name: "n2"}, {ID: 3, Name: "n3"}}, Reports: map[cpg.Member]*policy.Report{}}}
	c.take(cpg.Event{Kind: cpg.MembersChanged, Members: daemons[:len(states)]})
	for i, state := range states {
		db := policy.Service{State: state}
		if state == policy.Running {
			db.Token = 7
		}
		r := &policy.Report{
			Member: daemons[i], Lock: policy.Lock{State: lock.StateGranting.String(), Online: daemons},
			Settings: settings, Services: map[string]policy.Service{"db": db},
		}
		c.take(cpg.Event{Kind: cpg.Message, From: r.Member, Data: Message{Op: OpReport, Reports: []*policy.Report{r}}.Encode()})
	}
	return c
}

func TestAMoveIsNotRefusedForADaemonThatHasJustEnded(t *testing.T) {
	root, err := clientOf(nil, policy.Running, policy.Standby).checkMove("db", 2)
	require.NoError(t, err)
	assert.Equal(t, "db", root)
}

func TestAMoveThatMustWaitIsRefusedWithTheReason(t *testing.T) {
	_, err := clientOf(nil, policy.Running, policy.Standby, policy.Probing).checkMove("db", 2)
	assert.EqualError(t, err, "it cannot move now, since n3 is being probed")
}

func TestAMoveThatWasOrderedIsAwaitedWhileTheDaemonsHoldItBack(t *testing.T) {
	whyUnsettled := func(on bool, states ...policy.State) string {
		c := clientOf(policy.Settings{policy.Move("db"): {Token: 1, On: on, Node: 2}}, states...)
		return c.whyUnsettled("db", policy.Decide(&c.View)["db"])
	}
	assert.Equal(t, "db is running on n1", whyUnsettled(true, policy.Running, policy.Standby))
	assert.Empty(t, whyUnsettled(false, policy.Standby, policy.Running))

	c := clientOf(policy.Settings{policy.Move("db"): {Token: 1, On: true, Node: 2}}, policy.Running, policy.Standby, policy.Standby)
	delete(c.Reports, daemons[2])
	assert.Equal(t, "db waits, since n3 has not reported yet", c.whyUnsettled("db", policy.Decide(&c.View)["db"]))
}

func TestOnlyAServiceThatMayRunOnALostNodeIsInDoubt(t *testing.T) {
	c := clientOf(nil, policy.Standby, policy.Standby)
	assert.Equal(t, "db may still be running, since a daemon has gone", c.whyUnsettled("db", nil))
	for _, r := range c.Reports {
		r.Services["db"] = policy.Service{State: policy.Standby, Nodes: []string{"n1", "n2"}}
	}
	assert.Empty(t, c.whyInDoubt("db"))
	assert.Empty(t, clientOf(nil, policy.Running, policy.Standby).whyInDoubt("db"))
}
