package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// Corosync tells only members of a change, so the list is asked for this often.
	pollInterval = 200 * time.Millisecond
	stallTimeout = 2 * time.Second
)

// watchMembers shows each change of a group's members, without joining it.
func watchMembers(ctx context.Context, env *cli.Env, name string, show printer) error {
	waiter, err := cpg.Open(ctx, &env.IPC)
	if err != nil {
		return err
	}
	defer waiter.Close()
	for epoch := ipc.Epoch(1); ; {
		if _, err := waiter.LocalNode(ctx); err != nil { // This waits for the daemon.
			return err
		}
		// This client does not connect again, so that a restart of the daemon is seen.
		once := cli.QuietIPC(env.IPC)
		once.NoReconnect = true
		c, err := cpg.Open(ctx, &once)
		if err != nil {
			env.Log.Warn("could not connect", "cause", err)
			time.Sleep(pollInterval)
			continue
		}
		err = pollMembers(ctx, c, name, func(e cpg.Event) error {
			e.Epoch = epoch
			return show(e, cpg.Member{})
		})
		_ = c.Close() // It returns nil.
		if err != nil {
			return err
		}
		epoch++
	}
}

// pollMembers shows the events of one connection, and returns nil when that is lost.
func pollMembers(ctx context.Context, c *cpg.Client, name string, show func(cpg.Event) error) error {
	ask := func() ([]cpg.Member, error) {
		soon, cancel := context.WithTimeout(ctx, stallTimeout)
		defer cancel()
		members, err := c.Members(soon, name)
		if !errors.Is(err, context.DeadlineExceeded) {
			return members, err
		}
		if err = show(cpg.Event{Kind: cpg.Stalled}); err != nil {
			return nil, err
		}
		if members, err = c.Members(ctx, name); err != nil {
			return nil, err
		}
		return members, show(cpg.Event{Kind: cpg.Resumed})
	}

	var shown []cpg.Member
	err := show(cpg.Event{Kind: cpg.Connected})
	for first := true; err == nil; first = false {
		var members []cpg.Member
		switch members, err = ask(); {
		case errors.Is(err, ipc.ErrDisconnected):
			// The rest of the error speaks of this one question, and of NoReconnect.
			return show(cpg.Event{Kind: cpg.Disconnected, Err: ipc.ErrDisconnected})
		case err != nil:
			return err
		case first:
			err = show(cpg.Event{Kind: cpg.MembersChanged, Members: members})
		case !slices.Equal(members, shown):
			err = show(cpg.Event{Kind: cpg.MembersChanged, Members: members, Joined: without(members, shown), Left: without(shown, members)})
		}
		shown = members
		time.Sleep(pollInterval)
	}
	return err
}

// without returns the members of a that b lacks, as changes without a reason.
func without(a, b []cpg.Member) (changes []cpg.Change) {
	for _, m := range a {
		if !slices.Contains(b, m) {
			changes = append(changes, cpg.Change{Member: m})
		}
	}
	return changes
}

// reason is empty for a change that was seen from outside the group.
func reason(c cpg.Change) string {
	if c.Reason == 0 {
		return ""
	}
	return c.Reason.String()
}
