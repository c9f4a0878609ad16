package campaign_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/campaign"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func broken(h *campaign.History) (properties []campaign.Property) {
	for _, v := range campaign.Check(h) {
		properties = append(properties, v.Property)
	}
	return slices.Compact(slices.Sorted(slices.Values(properties)))
}

func TestTheCheckerAllowsWhatCorosyncMayDo(t *testing.T) {
	assert.Empty(t, campaign.Check(newStory().History))
}

func TestTheCheckerCatchesWhatIsPlanted(t *testing.T) {
	type want = []campaign.Property
	for _, tt := range []struct {
		name  string
		plant func(s *story)
		want  want
	}{
		{"a loss", func(s *story) { s.remove(2, 12) }, want{campaign.Agreement, campaign.SenderOrder}},
		{"a loss just after joining", func(s *story) { s.remove(3, 11) }, want{campaign.Agreement}},
		{"a loss just after a merge", func(s *story) { s.remove(3, 15) }, want{campaign.Agreement}},
		{"a loss at a ring's end, among members that go on together", func(s *story) { s.remove(1, 24) },
			want{campaign.Agreement, campaign.SenderOrder}},
		{"a loss from a member that stays, at one that parts from the witness", func(s *story) {
			s.remove(3, 16)
			s.client(1).SendOnly, s.client(1).Events = true, nil
		}, want{campaign.Agreement, campaign.SenderOrder}},
		{"a large message lost to an old member", func(s *story) { s.remove(2, 14) }, want{campaign.Agreement, campaign.SenderOrder}},
		{"a SendOnly message that silently reaches nobody", func(s *story) {
			s.client(1).SendOnly, s.client(1).Events = true, nil
			s.remove(2, 16)
			s.remove(3, 16)
		}, want{campaign.SenderOrder}},
		{"a duplicate", func(s *story) { s.insert(3, 34, 34); s.insert(2, 15, 15) }, want{campaign.Once, campaign.Accounting}},
		{"a reordering at one member", func(s *story) { s.move(2, 11, 31) }, want{campaign.TotalOrder}},
		{"a sender's messages reordered for all", func(s *story) {
			for n := range ipc.NodeID(3) {
				s.move(n+1, 15, 16)
			}
		}, want{campaign.SenderOrder}},
		{"a message in two rings", func(s *story) { s.insert(1, 33, 14) }, want{campaign.Agreement}},
		{"a resend that a peer gets", func(s *story) { s.insert(1, 28, 29); s.move(1, 29, 28) },
			want{campaign.NoResend, campaign.Agreement}},
		{"a send on an old Session that goes out", func(s *story) { s.Sends[id(29)].First, s.Sends[id(29)].Last = 1, 1 }, want{campaign.NoResend}},
		{"an accepted message that is never heard of again", func(s *story) { s.send(nil, 18) }, want{campaign.Accounting}},
		{"a Lost message that a peer has", func(s *story) { s.insert(1, 25, 35); s.insert(3, 25, 35) }, want{campaign.Accounting, campaign.Agreement}},
		{"a message that goes out though it was not sent", func(s *story) { s.Sends[id(12)].Result = campaign.NotSent }, want{campaign.Accounting}},
		{"a false confirmation", func(s *story) { s.Sends[id(28)].Result = campaign.Confirmed }, want{campaign.Accounting}},
		{"a false LossError", func(s *story) { s.client(1).Unconfirmed = []campaign.ID{id(12)} }, want{campaign.Accounting}},
		{"damaged bytes", func(s *story) { s.client(1).Events[s.find(1, 21)].ID = campaign.ID{} }, want{campaign.Integrity}},
		{"a wrong sender", func(s *story) { s.client(1).Events[s.find(1, 21)].From = member(3) }, want{campaign.Integrity}},
		{"a Resumed without a stall", func(s *story) { s.drop(3, func(e campaign.Event) bool { return e.Kind == cpg.Stalled }) }, want{campaign.Form}},
		{"an epoch without an end", func(s *story) { s.drop(1, func(e campaign.Event) bool { return e.Kind == cpg.Disconnected }) }, want{campaign.Form}},
		{"a lost connection to a living daemon", func(s *story) {
			s.client(1).Events[len(s.client(1).Events)-1].Err = errors.New("the daemon hung up")
		}, want{campaign.Cause}},
		{"quorum for one node of three", func(s *story) { s.States[3][1].Status = quorum.Quorate }, want{campaign.Minority}},
		{"quorum that outlasts the news of a minority", func(s *story) { s.States[3] = slices.Delete(s.States[3], 1, 2) }, want{campaign.Minority}},
		{"quorum all through a stall", func(s *story) {
			s.States[3] = slices.DeleteFunc(s.States[3], func(state campaign.State) bool { return state.Err != nil })
		}, want{campaign.Silence}},
		{"quorum in the old ring after a stall", func(s *story) {
			states := s.States[3]
			states[len(states)-1].State = states[len(states)-3].State
		}, want{campaign.Silence}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := newStory()
			tt.plant(s)
			assert.ElementsMatch(t, tt.want, broken(s.History), "%v", campaign.Check(s.History))
		})
	}
}

func (s *story) drop(n ipc.NodeID, which func(campaign.Event) bool) {
	s.client(n).Events = slices.DeleteFunc(s.client(n).Events, which)
}

func TestOnlyTheDaemonsLogExcusesAMissingNodedown(t *testing.T) {
	// Node 3 is told nothing of node 2's crash, and goes from ring 12 to 20.
	concealed := func(log string) *campaign.History {
		s := newStory()
		from, to := s.find(3, 27), s.find(3, 29)-1
		require.Equal(t, cpg.RingChanged, s.client(3).Events[to].Kind)
		s.client(3).Events = slices.Delete(s.client(3).Events, from+1, to)
		s.client(3).Reveal(log)
		return s.History
	}
	assert.Empty(t, broken(concealed("[TOTEM ] A new membership (2.10) was formed. Members joined: 2 left: 1 2\n")))
	for _, log := range []string{
		"",
		"[TOTEM ] A new membership (2.10) was formed. Members joined: 2 left: 1\n",
		"[TOTEM ] A new membership (1.14) was formed. Members joined: 2 left: 2\n", // a ring that was announced
	} {
		assert.Contains(t, broken(concealed(log)), campaign.NoResend, log)
	}
}

func TestOnlyTheDaemonsLogExcusesALossAtAMerge(t *testing.T) {
	const (
		merge   = "[TOTEM ] A new membership (1.c) was formed. Members joined: 1 2\n"
		discard = "[TOTEM ] fragmented continuation 9 is not equal to assembly last_frag_num 0\n"
	)
	without := func(name int, log string) []campaign.Property {
		s := newStory()
		s.remove(3, name)
		s.client(3).Reveal(log)
		return broken(s.History)
	}
	assert.Empty(t, without(15, merge+discard))
	assert.Contains(t, without(15, discard+merge), campaign.Agreement, "it discarded in another ring")
	assert.Contains(t, without(16, merge+discard), campaign.Agreement, "it had heard the sender by then")
}
