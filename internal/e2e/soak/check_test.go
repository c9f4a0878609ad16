package soak_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/e2e/soak"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func broken(h *soak.History) (properties []soak.Property) {
	for _, v := range soak.Check(h) {
		properties = append(properties, v.Property)
	}
	return slices.Compact(slices.Sorted(slices.Values(properties)))
}

func TestTheCheckerAllowsWhatCorosyncMayDo(t *testing.T) {
	assert.Empty(t, soak.Check(newValidHistory().History))
}

func TestTheCheckerCatchesWhatIsPlanted(t *testing.T) {
	type want = []soak.Property
	for _, tt := range []struct {
		name  string
		plant func(s *historyBuilder)
		want  want
	}{
		{"a loss", func(s *historyBuilder) { s.remove(2, 12) }, want{soak.Agreement, soak.SenderOrder}},
		{"a loss just after joining", func(s *historyBuilder) { s.remove(3, 11) }, want{soak.Agreement}},
		{"a loss just after a merge", func(s *historyBuilder) { s.remove(3, 15) }, want{soak.Agreement}},
		{"a loss at a ring's end, among members that go on together", func(s *historyBuilder) { s.remove(1, 24) },
			want{soak.Agreement, soak.SenderOrder}},
		{"a loss from a member that stays, at one that parts from the witness", func(s *historyBuilder) {
			s.remove(3, 16)
			s.client(1).SendOnly, s.client(1).Events = true, nil
		}, want{soak.Agreement, soak.SenderOrder}},
		{"a large message lost to an old member", func(s *historyBuilder) { s.remove(2, 14) }, want{soak.Agreement, soak.SenderOrder}},
		{"a SendOnly message that silently reaches nobody", func(s *historyBuilder) {
			s.client(1).SendOnly, s.client(1).Events = true, nil
			s.remove(2, 16)
			s.remove(3, 16)
		}, want{soak.SenderOrder}},
		{"a duplicate", func(s *historyBuilder) { s.insert(3, 34, 34); s.insert(2, 15, 15) }, want{soak.Once, soak.Accounting}},
		{"a reordering at one member", func(s *historyBuilder) { s.move(2, 11, 31) }, want{soak.TotalOrder}},
		{"a sender's messages reordered for all", func(s *historyBuilder) {
			for n := range ipc.NodeID(3) {
				s.move(n+1, 15, 16)
			}
		}, want{soak.SenderOrder}},
		{"a message in two rings", func(s *historyBuilder) { s.insert(1, 33, 14) }, want{soak.Agreement}},
		{"a resend that a peer gets", func(s *historyBuilder) { s.insert(1, 28, 29); s.move(1, 29, 28) },
			want{soak.NoResend, soak.Agreement}},
		{"a send on an old Session that goes out", func(s *historyBuilder) { s.Sends[id(29)].First, s.Sends[id(29)].Last = 1, 1 }, want{soak.NoResend}},
		{"an accepted message that is never heard of again", func(s *historyBuilder) { s.send(nil, 18) }, want{soak.Accounting}},
		{"a Lost message that a peer has", func(s *historyBuilder) { s.insert(1, 25, 35); s.insert(3, 25, 35) }, want{soak.Accounting, soak.Agreement}},
		{"a message that goes out though it was not sent", func(s *historyBuilder) { s.Sends[id(12)].Result = soak.NotSent }, want{soak.Accounting}},
		{"a false confirmation", func(s *historyBuilder) { s.Sends[id(28)].Result = soak.Confirmed }, want{soak.Accounting}},
		{"a false LossError", func(s *historyBuilder) { s.client(1).Unconfirmed = []soak.ID{id(12)} }, want{soak.Accounting}},
		{"damaged bytes", func(s *historyBuilder) { s.client(1).Events[s.find(1, 21)].ID = soak.ID{} }, want{soak.Integrity}},
		{"a wrong sender", func(s *historyBuilder) { s.client(1).Events[s.find(1, 21)].From = member(3) }, want{soak.Integrity}},
		{"a Resumed without a stall", func(s *historyBuilder) { s.drop(3, func(e soak.Event) bool { return e.Kind == cpg.Stalled }) }, want{soak.Form}},
		{"an epoch without an end", func(s *historyBuilder) { s.drop(1, func(e soak.Event) bool { return e.Kind == cpg.Disconnected }) }, want{soak.Form}},
		{"a lost connection to a living daemon", func(s *historyBuilder) {
			s.client(1).Events[len(s.client(1).Events)-1].Err = errors.New("the daemon hung up")
		}, want{soak.Cause}},
		{"quorum for one node of three", func(s *historyBuilder) { s.States[3][1].Status = quorum.Quorate }, want{soak.Minority}},
		{"quorum that outlasts the news of a minority", func(s *historyBuilder) { s.States[3] = slices.Delete(s.States[3], 1, 2) }, want{soak.Minority}},
		{"quorum all through a stall", func(s *historyBuilder) {
			s.States[3] = slices.DeleteFunc(s.States[3], func(state soak.State) bool { return state.Err != nil })
		}, want{soak.StalledQuorum}},
		{"quorum in the old ring after a stall", func(s *historyBuilder) {
			states := s.States[3]
			states[len(states)-1].State = states[len(states)-3].State
		}, want{soak.StalledQuorum}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := newValidHistory()
			tt.plant(s)
			assert.ElementsMatch(t, tt.want, broken(s.History), "%v", soak.Check(s.History))
		})
	}
}

func (s *historyBuilder) drop(n ipc.NodeID, which func(soak.Event) bool) {
	s.client(n).Events = slices.DeleteFunc(s.client(n).Events, which)
}

func TestOnlyTheDaemonsLogExcusesAMissingNodedown(t *testing.T) {
	// Node 3 is told nothing of node 2's crash, and goes from ring 12 to 20.
	unreported := func(log string) *soak.History {
		s := newValidHistory()
		from, to := s.find(3, 27), s.find(3, 29)-1
		require.Equal(t, cpg.RingChanged, s.client(3).Events[to].Kind)
		s.client(3).Events = slices.Delete(s.client(3).Events, from+1, to)
		s.client(3).ApplyDaemonLog(log)
		return s.History
	}
	assert.Empty(t, broken(unreported("[TOTEM ] A new membership (2.10) was formed. Members joined: 2 left: 1 2\n")))
	for _, log := range []string{
		"",
		"[TOTEM ] A new membership (2.10) was formed. Members joined: 2 left: 1\n",
		"[TOTEM ] A new membership (1.14) was formed. Members joined: 2 left: 2\n", // a ring that was announced
	} {
		assert.Contains(t, broken(unreported(log)), soak.NoResend, log)
	}
}

func TestOnlyTheDaemonsLogExcusesALossAtAMerge(t *testing.T) {
	const (
		merge   = "[TOTEM ] A new membership (1.c) was formed. Members joined: 1 2\n"
		discard = "[TOTEM ] fragmented continuation 9 is not equal to assembly last_frag_num 0\n"
	)
	without := func(name int, log string) []soak.Property {
		s := newValidHistory()
		s.remove(3, name)
		s.client(3).ApplyDaemonLog(log)
		return broken(s.History)
	}
	assert.Empty(t, without(15, merge+discard))
	assert.Contains(t, without(15, discard+merge), soak.Agreement, "it discarded in another ring")
	assert.Contains(t, without(16, merge+discard), soak.Agreement, "it had heard the sender by then")
}
