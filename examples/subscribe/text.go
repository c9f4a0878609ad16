package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// A textPrinter prints events for people, one a line.
type textPrinter struct{ names *cli.Names }

func (p textPrinter) member(m cpg.Member) string { return p.names.Member(cli.Member(m)) }

func (p textPrinter) change(c cpg.Change) string {
	if why := reason(c); why != "" {
		return p.member(c.Member) + " (" + why + ")"
	}
	return p.member(c.Member)
}

func list[T any](items []T, label func(T) string) string {
	if len(items) == 0 {
		return "none"
	}
	labels := make([]string, len(items))
	for i, item := range items {
		labels[i] = label(item)
	}
	return strings.Join(labels, ", ")
}

func (p textPrinter) print(e cpg.Event, self cpg.Member) error {
	var text string
	switch e.Kind {
	case cpg.Connected:
		text = fmt.Sprintf("without joining, epoch %d", e.Epoch)
		if self != (cpg.Member{}) {
			text = fmt.Sprintf("as %s, epoch %d", p.member(self), e.Epoch)
		}
	case cpg.Message:
		text = p.member(e.From) + ": " + cli.Escape(string(e.Data))
	case cpg.MembersChanged:
		text = list(e.Members, p.member)
		if len(e.Joined) > 0 {
			text += "; joined: " + list(e.Joined, p.change)
		}
		if len(e.Left) > 0 {
			text += "; left: " + list(e.Left, p.change)
		}
	case cpg.RingChanged:
		text = fmt.Sprintf("%v: %s", e.Ring, list(e.Nodes, p.names.Node))
	case cpg.Stalled:
		text = "corosync is not answering"
	case cpg.Resumed:
		text = "corosync answers again"
	case cpg.Disconnected, cpg.Lost:
		text = e.Err.Error()
	}
	return cli.Printf("%s %-12v %s\n", cli.Timestamp(time.Now()), e.Kind, text)
}
