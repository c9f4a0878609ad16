package main

import (
	"strings"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func printJSON(s quorum.State) error {
	line := struct {
		Status  string       `json:"status"`
		Epoch   ipc.Epoch    `json:"epoch"`
		Ring    cli.Ring     `json:"ring,omitzero"`
		Members []ipc.NodeID `json:"members"`
		Joined  []ipc.NodeID `json:"joined,omitempty"`
		Left    []ipc.NodeID `json:"left,omitempty"`
		Error   string       `json:"error,omitempty"`
		Time    string       `json:"time"`
	}{s.Status.String(), s.Epoch, cli.Ring(s.Ring), append([]ipc.NodeID{}, s.Members...), s.Joined, s.Left, "", cli.Timestamp(time.Now())}
	if s.Err != nil {
		line.Error = s.Err.Error()
	}
	return cli.PrintJSON(line)
}

func printText(s quorum.State, names *cli.Names) error {
	now := cli.Timestamp(time.Now())
	if s.Status == quorum.Unknown {
		return cli.Printf("%s %v: %v\n", now, s.Status, s.Err)
	}
	list := func(title string, ids []ipc.NodeID) string {
		if len(ids) == 0 {
			return ""
		}
		labels := make([]string, len(ids))
		for i, id := range ids {
			labels[i] = names.Node(id)
		}
		return "; " + title + " " + strings.Join(labels, ", ")
	}
	return cli.Printf("%s %v: ring %v%s%s%s\n", now, s.Status, s.Ring, list("members", s.Members), list("joined", s.Joined), list("left", s.Left))
}
