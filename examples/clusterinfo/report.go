package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// A report is the facts put together. In JSON, what is not known is left out.
type report struct {
	Cluster       string     `json:"cluster,omitzero"`
	Version       version    `json:"version,omitzero"`
	Ring          cli.Ring   `json:"ring,omitzero"`
	Local         ipc.NodeID `json:"local,omitzero"`
	Quorate       *bool      `json:"quorate,omitzero"`
	ExpectedVotes *uint32    `json:"expected_votes,omitzero"`
	TotalVotes    *uint32    `json:"total_votes,omitzero"`
	Quorum        *uint32    `json:"quorum,omitzero"`
	NoProvider    bool       `json:"no_provider,omitzero"`
	Changing      bool       `json:"changing,omitzero"`
	Device        *device    `json:"device,omitzero"`
	Nodes         []node     `json:"nodes,omitzero"`
	Groups        []group    `json:"groups,omitzero"`
	NotScheduled  []miss     `json:"not_scheduled,omitempty"`
	Errors        []string   `json:"errors,omitempty"`

	facts *facts
}

type version struct {
	Oldest string `json:"oldest"`
	Newest string `json:"newest,omitzero"`
}

type device struct {
	Name  string `json:"name,omitzero"`
	Votes uint32 `json:"votes"`
	State string `json:"state"`
}

type node struct {
	ID        ipc.NodeID `json:"id"`
	Name      string     `json:"name"`
	Unlisted  bool       `json:"unlisted,omitzero"`
	Member    *bool      `json:"member,omitzero"`
	Votes     *uint32    `json:"votes,omitzero"`
	Addresses []string   `json:"addresses,omitzero"`
	Links     []link     `json:"links,omitzero"`
}

type link struct {
	Link      int  `json:"link"`
	Connected bool `json:"connected"`
}

type group struct {
	Name    string       `json:"name"`
	Members []cli.Member `json:"members"`
}

type miss struct {
	At      time.Time `json:"at"`
	DelayMS int64     `json:"delay_ms"`
}

func newReport(f *facts) report {
	r := report{Cluster: f.name, Local: f.local, NoProvider: f.noProvider, Changing: f.changing, Errors: f.failures, facts: f}
	r.Version = version(f.version)
	if ring, members := f.members(); members != nil {
		r.Ring = cli.Ring(ring)
	}
	if v := f.ownVotes; v != nil {
		r.Local = cmp.Or(r.Local, v.Node)
		r.ExpectedVotes, r.TotalVotes, r.Quorum = &v.HighestExpected, &v.TotalVotes, &v.Quorum
		r.Device = newDevice(v)
		// Only the quorum service holds its answer back until a change is decided,
		// and only votequorum shows that there is a provider.
		if f.state.Status != quorum.Unknown {
			quorate := f.state.Status == quorum.Quorate
			r.Quorate = &quorate
		}
	}
	for _, id := range f.ids() {
		r.Nodes = append(r.Nodes, newNode(f, id))
	}
	if f.groups != nil {
		r.Groups = []group{}
	}
	for _, g := range f.groups {
		r.Groups = append(r.Groups, group{g.Name, append([]cli.Member{}, cli.Members(g.Members)...)})
	}
	for _, m := range f.misses {
		r.NotScheduled = append(r.NotScheduled, miss{m.At.UTC(), m.Delay.Milliseconds()})
	}
	return r
}

func (r report) empty() bool { return r.Local == 0 && r.Nodes == nil && r.Groups == nil }

func (r report) flags() votequorum.Flags {
	if r.facts.ownVotes == nil {
		return 0
	}
	return r.facts.ownVotes.Flags
}

const voting = "voting"

// newDevice returns nil if no quorum device is configured or registered.
func newDevice(info *votequorum.Info) *device {
	d := &device{Name: info.DeviceName, Votes: info.DeviceVotes}
	switch {
	case info.Flags.Has(votequorum.DeviceVoting):
		d.State = voting
	case info.Flags.Has(votequorum.DeviceAlive):
		d.State = "not voting"
	case info.Flags.Has(votequorum.DeviceRegistered):
		d.State = "not polling"
	case info.DeviceVotes > 0:
		d.State = "not registered"
	default:
		return nil
	}
	return d
}

func newNode(f *facts, id ipc.NodeID) node {
	configured, isConfigured := f.nodes.Find(id)
	n := node{ID: id, Name: configured.Label(), Unlisted: !isConfigured && len(f.nodes) > 0, Links: linksTo(f, id)}
	if _, members := f.members(); members != nil {
		member := slices.Contains(members, id)
		n.Member = &member
	}
	if votes, ok := f.votes[id]; ok {
		n.Votes = &votes
	} else if isConfigured && !f.noProvider {
		n.Votes = &configured.Votes
	}
	for _, addr := range f.addrs[id] {
		n.Addresses = append(n.Addresses, addr.String())
	}
	if len(n.Addresses) < len(configured.Links) {
		n.Addresses = nil
		for _, l := range configured.Links {
			n.Addresses = append(n.Addresses, l.Host)
		}
	}
	return n
}

func linksTo(f *facts, id ipc.NodeID) (links []link) {
	if s, ok := f.status[id]; ok && id != f.local {
		for _, l := range s.Links {
			links = append(links, link{l.Number, l.Connected})
		}
		return links
	}
	// Peers are in the order of the configured ids, so they can be matched to nodes
	// only if all those ids are known.
	ids := f.ids()
	for _, l := range f.links {
		peer := cfg.Peer{Unknown: id != f.local}
		if len(l.Peers) == len(ids) && (f.nodes == nil || len(f.nodes) == len(ids)) {
			peer = l.Peers[slices.Index(ids, id)]
		}
		if !peer.Unknown {
			links = append(links, link{l.Number, peer.Connected || id == f.local})
		}
	}
	return links
}
