package soak

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

func (k *checker) checkForm(c *Client) {
	for i, events := range c.epochs() {
		epoch, last := ipc.Epoch(i+1), len(events)-1
		stalled := false
		var members []cpg.Member
		for j, e := range events {
			ok := e.Epoch == epoch && (e.Kind == cpg.Connected) == (j == 0) && (e.Kind == cpg.Disconnected) == (j == last)
			switch e.Kind {
			case cpg.Stalled, cpg.Resumed:
				ok = ok && stalled == (e.Kind == cpg.Resumed)
				stalled = e.Kind == cpg.Stalled
			case cpg.Message:
				ok = ok && slices.Contains(members, e.From)
			case cpg.MembersChanged:
				if j == 1 {
					ok = ok && slices.Equal(e.Joined, []cpg.Change{{Member: c.Self, Reason: cpg.ReasonJoin}})
				} else {
					ok = ok && follows(members, e)
				}
				members = e.Members
			}
			if !ok {
				k.fail(Form, "%v, in epoch %d with the members %v, got at %s: %v", c, epoch, members, e.At.Format(clock), e)
			}
		}
	}
}

// follows reports whether a change leads from the members before it to its own.
func follows(before []cpg.Member, e Event) bool {
	want := setOf(before)
	for _, c := range e.Left {
		delete(want, c.Member)
	}
	for _, c := range e.Joined {
		want[c.Member] = true
	}
	return maps.Equal(want, setOf(e.Members))
}

func setOf[T comparable](list []T) map[T]bool {
	set := map[T]bool{}
	for _, v := range list {
		set[v] = true
	}
	return set
}

// checkCauses allows a client one lost connection for each end of its daemon.
func (k *checker) checkCauses(c *Client) {
	var deaths []time.Time
	for _, f := range k.Faults {
		if f.Node == c.Self.Node && (f.Action == faults.Kill || f.Action == faults.Terminate) {
			deaths = append(deaths, f.Began)
		}
	}
	for _, e := range c.Events {
		switch {
		case e.Kind != cpg.Disconnected, errors.Is(e.Err, ipc.ErrClosed):
		case len(deaths) > 0 && deaths[0].Before(e.At) && strings.Contains(e.Err.Error(), "hung up"):
			deaths = deaths[1:]
		default:
			k.fail(Cause, "%v, at %s: %v", c, e.At.Format(clock), e)
		}
	}
}
