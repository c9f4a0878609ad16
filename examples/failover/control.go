package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// The subcommands ask in a plain group of their own, which has no views and no fencing.
// So an asker that dies or freezes disturbs nothing.

const (
	controlVersion = 1
	// answerLimit bounds the work on one request, and the wait for one member.
	answerLimit = 5 * time.Second

	opStatus, opMove, opConfirm, opAnswer = "status", "move", "confirm-fenced", "answer"
)

// A message is a request to all members, or a member's answer with the same id.
type message struct {
	Version int    `json:"version"`
	Op      string `json:"op"`
	ID      string `json:"id"`
	// Node is the one to move to, or the one that is fenced.
	Node ipc.NodeID `json:"node,omitzero"`
	// Token is that of the holder which is to move. A move without one is only announced.
	Token uint64 `json:"token,omitzero,string"`
	// Member alone confirms a fence, and only in View, so that a late request does no harm.
	Member cli.Member `json:"member,omitzero"`
	View   view.ID    `json:"view,omitzero"`

	// An answer has these, and View. Queue begins with the holder, if Token is set.
	State   string       `json:"state,omitzero"`
	Phase   phase        `json:"phase,omitzero"`
	Queue   []cli.Member `json:"queue,omitzero"`
	Fencing []ipc.NodeID `json:"fencing,omitzero"`
	Error   string       `json:"error,omitzero"`
}

// decode returns the message in an event, if that has one of this version.
func decode(e cpg.Event) (m message, ok bool) {
	ok = e.Kind == cpg.Message && json.Unmarshal(e.Data, &m) == nil && m.Version == controlVersion
	return m, ok
}

func send(ctx context.Context, g *cpg.Group, m message) error {
	m.Version = controlVersion
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return g.Send(ctx, data)
}

func (s *service) answerRequests(ctx context.Context, config ipc.Config) {
	g, err := cpg.Join(ctx, controlPrefix+s.name, &cpg.Config{IPC: config})
	if err == nil {
		defer g.Close()
	}
	for err == nil {
		var e cpg.Event
		e, err = g.Next(ctx)
		if request, ok := decode(e); ok && request.Op != opAnswer {
			limited, cancel := context.WithTimeout(ctx, answerLimit)
			_ = send(limited, g, s.answer(limited, request)) // The asker has a time limit.
			cancel()
		}
	}
	if ctx.Err() == nil {
		s.report.Log.Warn("this node no longer answers the subcommands", "cause", err)
	}
}

func (s *service) answer(ctx context.Context, request message) message {
	answer := message{Op: opAnswer, ID: request.ID, State: lock.StateDisconnected.String()}
	ms := s.member.Current()
	if ms == nil {
		return answer
	}
	now := ms.Status()
	self := cli.Member(now.Self.Member)
	if request.Op != opConfirm {
		answer.Error = lockhost.Problem(now)
	} else if request.Member == self {
		err := errors.New("the members have changed meanwhile; look at the status, and try again")
		if request.View == now.View {
			err = ms.ConfirmFenced(ctx, request.Node)
		}
		if err != nil {
			answer.Error = err.Error()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	answer.State, answer.View, answer.Fencing, answer.Phase = now.State.String(), now.View, now.Fencing, s.phase
	for _, c := range ms.Claims() {
		switch m := cli.Member(c.Member.Member); {
		case !slices.Contains(now.Members, c.Member) && !slices.Contains(now.Excluded, c.Member.Member): // It is gone, and awaited.
		case c.Name != s.name, now.State == lock.StateInquorate, now.State == lock.StateDisconnected:
		case c.Token > answer.Token: // After a split there can be an older holder, which has yet to stop.
			answer.Queue, answer.Token = slices.Insert(answer.Queue, 0, m), c.Token
		default:
			answer.Queue = append(answer.Queue, m)
		}
	}
	if request.Op == opMove && now.State == lock.StateGranting && answer.Token != 0 {
		s.makeWay(request, answer, self)
	}
	return answer
}

// makeWay does this node's part in a move. The standbys ahead of the target queue again,
// and the holder stops only once the target is next. The caller holds mu.
func (s *service) makeWay(move, now message, self cli.Member) {
	place, target := slices.Index(now.Queue, self), placeOf(now.Queue, move.Node)
	switch {
	case place < 0 || target < 1:
	case place == target:
		s.movedIn = now.View
	case move.Token == now.Token && (place == 0 && target == 1 || place > 0 && place < target):
		s.giveWay(errors.New("the service is being moved"))
	}
}

// placeOf returns a node's first place in a queue, or -1.
func placeOf(queue []cli.Member, node ipc.NodeID) int {
	return slices.IndexFunc(queue, func(m cli.Member) bool { return m.Node == node })
}
