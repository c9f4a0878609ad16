package model_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/sim/model"
	"github.com/go-corosync/corosync/internal/wire"
)

func TestANewRingRepairsAllThatWasLateOrDiscarded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 3
		c, pid := newCluster(t, size, model.V31), uint32(0)
		var clients []*model.Client
		var want []cpgwire.Address
		index := rapid.IntRange(0, size-1)
		node := func(t *rapid.T) *model.Node { return c.Nodes()[index.Draw(t, "node")] }
		join := func(i int) {
			pid++
			client := c.Nodes()[i].Connect(model.CPG, 1<<20)
			client.Request(cpgwire.Join("g", pid))
			clients, want = append(clients, client), append(want, cpgwire.Address{Node: uint32(i + 1), PID: pid})
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				if i := index.Draw(t, "node"); !c.Nodes()[i].FlowControl(model.CPG) {
					join(i)
				}
			},
			"close": func(*rapid.T) {
				if len(clients) > 0 {
					clients[0].Disconnect()
					clients, want = clients[1:], want[1:]
				}
			},
			"split":   func(t *rapid.T) { c.PartitionUnnoticed(rapid.SliceOfN(index, size, size).Draw(t, "sides")) },
			"notice":  func(t *rapid.T) { c.Notice(node(t)) },
			"heal":    func(*rapid.T) { c.Heal() },
			"hold":    func(t *rapid.T) { node(t).HoldVerdict(rapid.Bool().Draw(t, "hold")) },
			"discard": func(t *rapid.T) { node(t).DropGroupChanges(1) },
		})

		c.Heal()
		for _, n := range c.Nodes() {
			n.HoldVerdict(false)
		}
		for _, n := range c.Nodes() {
			n.DropGroupChanges(0)
		}
		c.Partition([]int{0, 0, 1})
		c.Heal()
		for i, n := range c.Nodes() {
			c.TakeEffects()
			require.True(t, quorate(c, n))
			join(i)
			var members []cpgwire.Address
			for _, e := range c.TakeEffects() {
				if r := wire.NewReader(e.Message); e.Kind == model.Event && e.Client == clients[len(clients)-1] && r.ID() == cpgwire.MembersEvent {
					members, _, _ = cpgwire.Members(&r)
				}
			}
			require.ElementsMatch(t, want, members)
		}
	})
}
