package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// facts holds what the services have answered. Each group of fields is filled in
// by one query, and stays zero if that gets no answer.
type facts struct {
	cmapAnswers bool
	nodes       cmap.NodeList
	name        string

	misses []cmap.SchedMiss

	groups []cpg.GroupInfo

	state    quorum.State
	changing bool // a membership change has outlasted the query

	noProvider bool
	ownVotes   *votequorum.Info
	voters     votequorum.Event // the ring, which this service tells during a change too

	local ipc.NodeID
	links []cfg.Link

	votes map[ipc.NodeID]uint32

	version cfg.Version

	addrs  map[ipc.NodeID][]netip.Addr
	status map[ipc.NodeID]cfg.NodeStatus

	failures []string
}

// members returns the ring and its members, which are nil if they are not known.
func (f *facts) members() (ipc.RingID, []ipc.NodeID) {
	if f.state.Status != quorum.Unknown {
		return f.state.Ring, f.state.Members
	}
	return f.voters.Ring, f.voters.Members
}

// ids returns all nodes that are configured or are members.
func (f *facts) ids() []ipc.NodeID {
	_, members := f.members()
	ids := slices.Clone(members)
	for _, n := range f.nodes {
		ids = append(ids, n.ID)
	}
	if f.local != 0 {
		ids = append(ids, f.local)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

type query func(context.Context, *ipc.Config) error

// queryCluster asks first about the cluster, and then about each node that this
// has turned up. The queries of a round run side by side, so that a service that
// hangs holds up no other.
func queryCluster(ctx context.Context, config ipc.Config, timeout time.Duration) *facts {
	f := &facts{votes: map[ipc.NodeID]uint32{}, addrs: map[ipc.NodeID][]netip.Addr{}, status: map[ipc.NodeID]cfg.NodeStatus{}}
	round := func(queries ...query) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		errs := make([]error, len(queries))
		var asking sync.WaitGroup
		for i, ask := range queries {
			asking.Go(func() { errs[i] = ask(ctx, &config) })
		}
		asking.Wait()
		for _, err := range errs {
			if err != nil {
				f.failures = append(f.failures, err.Error())
			}
		}
	}
	round(f.askNodes, f.askGroups, f.askQuorum, f.askVoters, f.askLinks)
	round(f.askVersion, f.askMisses, f.askNodeVotes, f.askNodeLinks)
	return f
}

func (f *facts) askNodes(ctx context.Context, config *ipc.Config) error {
	c, err := cmap.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	f.nodes, err = c.Nodes(ctx)
	if f.cmapAnswers = ctx.Err() == nil; err != nil {
		return err
	}
	if f.name, err = cmap.Get[string](ctx, c, "totem.cluster_name"); errors.Is(err, ipc.CodeNotExist) {
		return nil
	}
	return err
}

func (f *facts) askMisses(ctx context.Context, config *ipc.Config) error {
	if !f.cmapAnswers {
		return nil
	}
	s, err := cmap.OpenStats(ctx, config)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return err
	}
	defer s.Close()
	misses, err := s.SchedMisses(ctx)
	f.misses = answered(misses, err)
	return err
}

func (f *facts) askGroups(ctx context.Context, config *ipc.Config) error {
	c, err := cpg.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	groups, err := c.Groups(ctx)
	f.groups = answered(groups, err)
	return err
}

// answered returns nil if the query has failed, and otherwise a list that is not
// nil, even if it is empty.
func answered[E any](list []E, err error) []E {
	if err != nil {
		return nil
	}
	return append([]E{}, list...)
}

// askQuorum uses a watcher, because that reports the members even if there is no
// quorum provider.
func (f *facts) askQuorum(ctx context.Context, config *ipc.Config) error {
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: *config, AllowNoProvider: true})
	if err != nil {
		return err
	}
	defer w.Close()
	for err == nil && f.state.Status == quorum.Unknown {
		f.state, err = w.Next(ctx)
	}
	if why := w.State().Err; err != nil && errors.Is(why, quorum.ErrNoVerdict) {
		f.changing = true
		return why
	}
	return err
}

func (f *facts) askVoters(ctx context.Context, config *ipc.Config) error {
	c, err := votequorum.Open(ctx, config)
	if f.noProvider = errors.Is(err, quorum.ErrNoProvider); f.noProvider {
		return nil
	}
	if err != nil {
		return err
	}
	defer c.Close()
	info, err := c.Info(ctx, 0)
	if err != nil {
		return err
	}
	f.ownVotes = &info

	w, err := votequorum.Watch(ctx, &votequorum.Config{IPC: *config})
	if err != nil {
		return err
	}
	defer w.Close()
	for err == nil && f.voters.Kind != votequorum.RingChanged {
		f.voters, err = w.Next(ctx)
	}
	return err
}

func (f *facts) askLinks(ctx context.Context, config *ipc.Config) error {
	c, err := cfg.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	if f.local, err = c.LocalNode(ctx); err == nil {
		f.links, err = c.Links(ctx)
	}
	return err
}

func (f *facts) askVersion(ctx context.Context, config *ipc.Config) error {
	if f.local == 0 || !f.cmapAnswers || f.state.Status == quorum.Unknown {
		return nil // it needs these three services, and one has just failed
	}
	c, err := cfg.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	f.version, err = c.Version(ctx)
	return err
}

func (f *facts) askNodeVotes(ctx context.Context, config *ipc.Config) error {
	if f.ownVotes == nil {
		return nil
	}
	c, err := votequorum.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	// askQuorum may have waited for a membership change to end. The totals are read
	// again, so that they are not older than its answer.
	own, err := c.Info(ctx, 0)
	if err != nil {
		return err
	}
	f.ownVotes = &own
	_, members := f.members()
	for _, id := range members {
		switch info, err := c.Info(ctx, id); {
		case err == nil:
			f.votes[id] = info.Votes
		case !errors.Is(err, ipc.CodeNotExist): // it is joining, and has not told its votes yet
			return err
		}
	}
	return nil
}

func (f *facts) askNodeLinks(ctx context.Context, config *ipc.Config) error {
	if f.local == 0 {
		return nil
	}
	c, err := cfg.Open(ctx, config)
	if err != nil {
		return err
	}
	defer c.Close()
	for _, id := range f.ids() {
		// A member can be missing from this node's configuration.
		if f.addrs[id], err = c.Addrs(ctx, id); err != nil && !errors.Is(err, ipc.CodeNotExist) {
			return err
		}
	}
	if f.nodes == nil {
		return nil // node status needs cmap too, which has just failed
	}
	for _, n := range f.nodes {
		switch s, err := c.NodeStatus(ctx, n.ID); {
		case err == nil:
			f.status[n.ID] = s
		case errors.Is(err, errors.ErrUnsupported):
			return nil // the local links tell nearly as much
		default:
			return err
		}
	}
	return nil
}
