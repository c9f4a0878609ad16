package model_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/sim/model"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can still override it
	m.Run()
}

func newCluster(t require.TestingT, nodes int, v model.Version) *model.Cluster {
	settings := map[string]string{"quorum.provider": "corosync_votequorum"}
	var ids []ipc.NodeID
	for i := range nodes {
		ids = append(ids, ipc.NodeID(i+1))
		settings[fmt.Sprintf("nodelist.node.%d.nodeid", i)] = fmt.Sprint(i + 1)
		settings[fmt.Sprintf("nodelist.node.%d.ring0_addr", i)] = fmt.Sprint("10.0.0.", i+1)
	}
	c := model.New(ids, 1)
	require.NoError(t, c.Configure(settings))
	for _, n := range c.Nodes() {
		require.NoError(t, n.Start(v))
	}
	return c
}

// A follower is a group's member that keeps its own list, from the changes alone.
type follower struct {
	node    *model.Node
	self    cpgwire.Address
	members map[cpgwire.Address]bool
}

func (f *follower) take(t *rapid.T, r *wire.Reader) {
	members, joined, left := cpgwire.Members(r)
	require.NoError(t, r.Err())
	if f.members == nil {
		f.members, joined = map[cpgwire.Address]bool{}, members
	}
	for _, a := range slices.Concat(left, joined) {
		a.Reason = 0
		require.Equal(t, len(left) > 0, f.members[a], "member %v comes or goes twice", a)
		if f.members[a] = true; len(left) > 0 {
			delete(f.members, a)
		}
	}
	require.ElementsMatch(t, members, slices.Collect(maps.Keys(f.members)))
}

func quorate(c *model.Cluster, n *model.Node) bool {
	client := n.Connect(model.Quorum, 1<<20)
	defer client.Disconnect()
	client.Request(wire.NewMessage(0, wire.RequestHeaderSize))
	r := wire.NewReader(c.TakeEffects()[0].Message)
	return r.U32(wire.ReplyHeaderSize) != 0
}

func TestNodesOfARingAgreeThroughAnyFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 4
		c, followers, pid := newCluster(t, size, model.V31), map[*model.Client]*follower{}, uint32(0)
		index := rapid.IntRange(0, size-1)
		on := func(fit func(*model.Node) bool, do func(*model.Node, ipc.NodeID)) func(*rapid.T) {
			return func(t *rapid.T) {
				if i := index.Draw(t, "node"); fit(c.Nodes()[i]) {
					do(c.Nodes()[i], ipc.NodeID(i+1))
				}
			}
		}
		running, scheduled := (*model.Node).Running, (*model.Node).Scheduled
		end := func(how func(*model.Node)) func(*rapid.T) {
			return on(running, func(n *model.Node, _ ipc.NodeID) {
				how(n)
				maps.DeleteFunc(followers, func(_ *model.Client, f *follower) bool { return f.node == n })
			})
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": on(scheduled, func(n *model.Node, id ipc.NodeID) {
				pid++
				client := n.Connect(model.CPG, 1<<20)
				followers[client] = &follower{node: n, self: cpgwire.Address{Node: uint32(id), PID: pid}}
				client.Request(cpgwire.Join("g", pid))
			}),
			"close": on(scheduled, func(n *model.Node, _ ipc.NodeID) {
				for client, f := range followers {
					if f.node == n && f.self.PID%2 == pid%2 {
						client.Disconnect()
						delete(followers, client)
					}
				}
			}),
			"kill":      end((*model.Node).Kill),
			"terminate": end((*model.Node).Terminate),
			"start":     on(func(n *model.Node) bool { return !n.Running() }, func(n *model.Node, _ ipc.NodeID) { require.NoError(t, n.Start(model.V31)) }),
			"stop":      on(running, func(n *model.Node, _ ipc.NodeID) { n.Stop() }),
			"continue":  on(running, func(n *model.Node, _ ipc.NodeID) { n.Continue() }),
			"partition": func(t *rapid.T) { c.Partition(rapid.SliceOfN(rapid.IntRange(0, 1), size, size).Draw(t, "sides")) },
			"cut":       func(t *rapid.T) { c.SetLink(0, rapid.IntRange(1, size-1).Draw(t, "peer"), 0, false) },
			"heal":      func(*rapid.T) { c.Heal() },
			"":          func(t *rapid.T) { checkAgreement(t, c, followers) },
		})
	})
}

func checkAgreement(t *rapid.T, c *model.Cluster, followers map[*model.Client]*follower) {
	for _, e := range c.TakeEffects() {
		if r, f := wire.NewReader(e.Message), followers[e.Client]; e.Kind == model.Event && f != nil {
			require.True(t, f.node.Scheduled(), "a stopped daemon has sent an event")
			if r.ID() == cpgwire.MembersEvent {
				f.take(t, &r)
			}
		}
	}
	for _, n := range c.Nodes() {
		if !n.Scheduled() {
			continue
		}
		ring, members := n.Ring()
		require.Equal(t, 2*len(members) > len(c.Nodes()), quorate(c, n))
		for _, id := range members {
			require.True(t, c.Nodes()[id-1].Scheduled())
			theirs, _ := c.Nodes()[id-1].Ring()
			require.Equal(t, ring, theirs)
		}
		want := map[cpgwire.Address]bool{}
		for _, f := range followers {
			if slices.Contains(members, ipc.NodeID(f.self.Node)) {
				want[f.self] = true
			}
		}
		for _, f := range followers {
			if f.node == n {
				require.Equal(t, want, f.members)
			}
		}
	}
}

func TestAnyRequestGetsAtMostOneWellFormedReply(t *testing.T) {
	// Small numbers in the places of fields get further than random bytes.
	request := rapid.Custom(func(t *rapid.T) wire.Message {
		m := wire.NewMessage(rapid.Int32Range(-1, 13).Draw(t, "id"), rapid.SampledFrom([]int{16, 24, 160, 304, 600}).Draw(t, "size"))
		for _, at := range []int{16, 20, 24, 32, 40, 48, 152, 280, 288} {
			if at < len(m) {
				m.PutU32(at, rapid.SampledFrom([]uint32{0, 1, 2, 4, 12, 0x636261, 1<<32 - 1}).Draw(t, "field"))
			}
		}
		return m
	})
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t, 2, rapid.SampledFrom([]model.Version{model.V30, model.V31}).Draw(t, "version"))
		n := c.Nodes()[0]
		service := rapid.SampledFrom(n.Services()).Draw(t, "service")
		client := n.Connect(service, 1<<20)
		for _, m := range rapid.SliceOfN(request, 30, 30).Draw(t, "requests") {
			if !n.Running() {
				return
			}
			client.Request(m)
			replies := 0
			for _, e := range c.TakeEffects() {
				if r := wire.NewReader(e.Message); e.Message != nil {
					require.Len(t, e.Message, int(r.Size()))
				}
				if e.Kind == model.Reply {
					replies++
				}
			}
			// Only a multicast, and a get that is too large, go unanswered.
			r := wire.NewReader(m)
			require.LessOrEqual(t, replies, 1)
			require.True(t, replies == 1 || r.ID() == 2 && (service == model.CPG || service == model.CMap))
		}
	})
}
