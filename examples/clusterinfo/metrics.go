package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/metrics"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

const (
	// family is the prefix of ha_cluster_exporter, so that its dashboards and rules go on working.
	family = "ha_cluster_corosync_"
	// scrapeLimit bounds a scrape that meets a stall before the watcher has noticed that.
	scrapeLimit = time.Second
)

// An exporter asks corosync anew for each scrape. It keeps its connections and follows the node
// list, since connections that come and go, and listings during a reload, can crash the daemon.
type exporter struct {
	ipc     ipc.Config
	log     *slog.Logger
	names   *cli.Names
	watcher atomic.Pointer[quorum.Watcher] // It is nil until corosync has first answered.

	mu        sync.Mutex
	cfg       *cfg.Client
	votes     *votequorum.Client
	stats     *cmap.StatsClient
	misses    []cmap.SchedMiss // as last read
	missCount uint64
}

// serveMetrics runs until ctx ends. The scrapes' connections end with the process.
func serveMetrics(ctx context.Context, env *cli.Env, addr metrics.Addr) error {
	log, flush := logqueue.New(env.Log)
	defer flush()
	e := &exporter{ipc: cli.QuietIPC(env.IPC), log: log, names: cli.WatchNames(ctx, env)}
	defer e.names.Close()
	stop, err := addr.Serve(log, e.collect)
	if err != nil {
		return err
	}
	defer stop()
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: env.IPC, AllowNoProvider: true})
	if err != nil {
		return err
	}
	defer w.Close()
	e.watcher.Store(w)
	for err == nil {
		_, err = w.Next(ctx)
	}
	return err
}

func (e *exporter) collect(s metrics.Scrape) {
	err := e.ask(s)
	state := stateAfter(err)
	if state == "failing" {
		e.log.Warn("the metrics are incomplete", "cause", err)
	}
	s.Gauge(family+"state", "Whether corosync is up, down, stalled, changing its membership or failing a query.", 1, "state", state)
	s.Bool("ha_cluster_scrape_success", "Whether corosync has answered all queries.", state == "up", "collector", "corosync")
}

func stateAfter(err error) string {
	switch {
	case err == nil:
		return "up"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EMFILE): // These are waited out, and so look like a stall.
		return "failing"
	case errors.Is(err, quorum.ErrNoVerdict):
		return "changing"
	case errors.Is(err, ipc.ErrDisconnected):
		return "down"
	case errors.Is(err, ipc.ErrStalled), errors.Is(err, context.DeadlineExceeded):
		return "stalled"
	}
	return "failing"
}

// ask adds only what corosync says now, and stops at the first error.
func (e *exporter) ask(s metrics.Scrape) error {
	w := e.watcher.Load()
	if w == nil {
		return ipc.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeLimit)
	defer cancel()
	e.mu.Lock()
	defer e.mu.Unlock()
	now := w.State()
	if now.Status == quorum.Unknown {
		return cmp.Or(now.Err, quorum.ErrNoVerdict)
	}
	for _, ask := range []func(context.Context, metrics.Scrape, quorum.State) error{e.askVotes, e.askRings, e.askStats} {
		if err := ask(ctx, s, now); err != nil && !errors.Is(err, quorum.ErrNoProvider) && !errors.Is(err, errors.ErrUnsupported) {
			return cmp.Or(w.State().Err, err)
		}
	}
	return nil
}

func (e *exporter) askVotes(ctx context.Context, s metrics.Scrape, now quorum.State) (err error) {
	if e.votes == nil {
		if e.votes, err = votequorum.Open(ctx, &e.ipc); err != nil {
			return err
		}
	}
	own, err := e.votes.Info(ctx, 0)
	if err != nil {
		return err
	}
	s.Bool(family+"quorate", "Whether this node has quorum.", now.Status == quorum.Quorate)
	for kind, n := range map[string]uint32{"expected_votes": own.ExpectedVotes, "highest_expected": own.HighestExpected, "total_votes": own.TotalVotes, "quorum": own.Quorum} {
		s.Gauge(family+"quorum_votes", "The cluster's votes, as corosync-quorumtool shows them.", float64(n), "type", kind)
	}
	member := func(id ipc.NodeID, name string, votes uint32) {
		s.Gauge(family+"member_votes", "The votes of each member.", float64(votes), "node_id", fmt.Sprint(id), "node", name, "local", fmt.Sprint(id == own.Node))
	}
	for _, id := range now.Members {
		switch info, err := e.votes.Info(ctx, id); {
		case err == nil:
			member(id, e.names.List().Label(id), info.Votes)
		case !errors.Is(err, ipc.CodeNotExist): // It is joining, and has not told its votes yet.
			return err
		}
	}
	if own.Flags.Has(votequorum.DeviceRegistered) {
		if !own.Flags.Has(votequorum.DeviceVoting) {
			own.DeviceVotes = 0
		}
		member(0, own.DeviceName, own.DeviceVotes)
	}
	return nil
}

func (e *exporter) askRings(ctx context.Context, s metrics.Scrape, now quorum.State) (err error) {
	if e.cfg == nil {
		if e.cfg, err = cfg.Open(ctx, &e.ipc); err != nil {
			return err
		}
	}
	local, err := e.cfg.LocalNode(ctx)
	if err != nil {
		return err
	}
	links, err := e.cfg.Links(ctx)
	if err != nil {
		return err
	}
	// Only knet tells a link's peers. Without it, a node counts as reached if it is a member.
	// Before 3.1, a corosync without a quorum provider tells no members either.
	missing := len(now.Members) > 0 && slices.ContainsFunc(e.names.List(), func(n cmap.Node) bool { return !slices.Contains(now.Members, n.ID) })
	faults := 0
	for _, l := range links {
		faulty := strings.Contains(l.Status, "FAULTY") || l.Peers == nil && missing ||
			slices.ContainsFunc(l.Peers, func(p cfg.Peer) bool { return !p.Local && !p.Unknown && !p.Connected })
		if faulty {
			faults++
		}
		s.Bool(family+"rings", "Whether a local link reaches all configured nodes.", !faulty,
			"ring_id", now.Ring.String(), "node_id", fmt.Sprint(local), "number", fmt.Sprint(l.Number), "address", l.Addr.String())
	}
	s.Gauge(family+"ring_errors", "The local links that do not reach all configured nodes.", float64(faults))
	return nil
}

// askStats gets the keys by their names, and lists only those of the daemon's pauses.
func (e *exporter) askStats(ctx context.Context, s metrics.Scrape, _ quorum.State) (err error) {
	if e.stats == nil {
		if e.stats, err = cmap.OpenStats(ctx, &e.ipc); err != nil {
			return err
		}
	}
	for _, n := range e.names.List() {
		for _, l := range n.Links {
			// Only knet has these keys.
			if err := e.askLink(ctx, s, n, l.Number); err != nil && !errors.Is(err, ipc.CodeNotExist) {
				return err
			}
		}
	}
	retransmits, err := cmap.Get[uint64](ctx, e.stats, "stats.srp.mcast_retx")
	if err != nil {
		return err
	}
	s.Counter(family+"retransmits_total", "The messages that this node has sent again.", retransmits)

	misses, err := e.stats.SchedMisses(ctx)
	if err != nil {
		return err
	}
	for _, m := range misses { // Corosync keeps only the last ten.
		if !slices.Contains(e.misses, m) {
			e.missCount++
		}
	}
	s.Counter(family+"pauses_total", "The times when corosync was not scheduled.", e.missCount)
	if e.misses = misses; len(misses) > 0 {
		s.Gauge(family+"last_pause_timestamp_seconds", "When the last pause ended.", float64(misses[0].At.UnixMilli())/1e3)
		s.Gauge(family+"last_pause_seconds", "How long the last pause took.", misses[0].Delay.Seconds())
	}
	return nil
}

func (e *exporter) askLink(ctx context.Context, s metrics.Scrape, to cmap.Node, number int) error {
	if to.Local {
		return nil
	}
	key := fmt.Sprintf("stats.knet.node%d.link%d.", to.ID, number)
	connected, err := cmap.Get[uint8](ctx, e.stats, key+"connected")
	if err != nil {
		return err
	}
	labels := []string{"node_id", fmt.Sprint(to.ID), "node", to.Label(), "number", fmt.Sprint(number)}
	if s.Bool(family+"link_up", "Whether a link to another node is connected.", connected != 0, labels...); connected == 0 {
		return nil // Its latency is an old one.
	}
	microseconds, err := cmap.Get[uint32](ctx, e.stats, key+"latency_ave")
	if err == nil {
		s.Gauge(family+"link_latency_seconds", "The average latency of a connected link.", float64(microseconds)/1e6, labels...)
	}
	return err
}
