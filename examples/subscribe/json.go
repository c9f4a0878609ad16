package main

import (
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// A line is an event in JSON. A list that belongs to its kind is never nil, so
// that it is printed even when it is empty.
type line struct {
	Kind  string    `json:"kind"`
	Epoch ipc.Epoch `json:"epoch"`
	*cli.Member
	Size    *int         `json:"size,omitzero"`
	Data    []byte       `json:"data,omitzero"`
	Members []cli.Member `json:"members,omitzero"`
	Joined  []change     `json:"joined,omitzero"`
	Left    []change     `json:"left,omitzero"`
	Ring    *cli.Ring    `json:"ring,omitzero"`
	Nodes   []ipc.NodeID `json:"nodes,omitzero"`
	Error   string       `json:"error,omitzero"`
	Time    string       `json:"time"`
}

type change struct {
	cli.Member
	Reason string `json:"reason,omitzero"`
}

func printJSON(e cpg.Event, self cpg.Member) error {
	l := line{Kind: e.Kind.String(), Epoch: e.Epoch, Time: cli.Timestamp(time.Now())}
	switch e.Kind {
	case cpg.Connected:
		if self != (cpg.Member{}) {
			l.Member = (*cli.Member)(&self)
		}
	case cpg.Message:
		size := len(e.Data)
		l.Member, l.Size, l.Data = (*cli.Member)(&e.From), &size, e.Data
	case cpg.MembersChanged:
		l.Members, l.Joined, l.Left = append([]cli.Member{}, cli.Members(e.Members)...), changes(e.Joined), changes(e.Left)
	case cpg.RingChanged:
		l.Ring, l.Nodes = (*cli.Ring)(&e.Ring), e.Nodes
	case cpg.Disconnected, cpg.Lost:
		l.Error = e.Err.Error()
	}
	return cli.PrintJSON(l)
}

func changes(list []cpg.Change) []change {
	out := []change{}
	for _, c := range list {
		out = append(out, change{cli.Member(c.Member), reason(c)})
	}
	return out
}
