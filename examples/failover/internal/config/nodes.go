package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/ipc"
)

// labelsOf maps the label and the id of each node to its label.
func labelsOf(nodes cmap.NodeList) map[string]string {
	labels := map[string]string{}
	for _, n := range nodes {
		labels[n.Label()] = cmp.Or(labels[n.Label()], n.Label())
		if n.ID != 0 {
			labels[strconv.FormatUint(uint64(n.ID), 10)] = n.Label()
		}
	}
	return labels
}

// CheckNodes checks that the Config names only configured nodes and takes none of their addresses, and that a fence agent has settings for all of them.
func (c *Config) CheckNodes(nodes cmap.NodeList) error {
	check, labels := checker{Config: c}, labelsOf(nodes)
	all := slices.Compact(slices.Sorted(maps.Values(labels)))
	// note adds a node to those that one list has named.
	note := func(seen map[string]bool, name string, at *value) {
		if labels[name] == "" {
			check.fail(at, "corosync has no node %q; use one of %q, or its id", name, all)
		} else if seen[labels[name]] {
			check.fail(at, "node %q is named twice; remove one", labels[name])
		}
		seen[labels[name]] = true
	}
	for _, s := range c.Services {
		seen := map[string]bool{}
		for _, name := range s.Nodes {
			note(seen, name, check.key(s, "nodes"))
		}
		for i, r := range s.Resources {
			for _, n := range nodes {
				if r.Address.IsValid() && slices.ContainsFunc(n.Links, func(l cmap.Link) bool { return l.Addr == r.Address.Addr() }) {
					check.fail(check.key(s, "resource").items[i], "%v is corosync's address of %s; give the service an address that is free", r.Address.Addr(), n.Label())
				}
			}
		}
	}
	if len(check.problems) == 0 {
		check.checkSharedNodes(func(a, b string) bool { return labels[a] == labels[b] })
	}
	seen := map[string]bool{}
	for _, name := range sortedKeys(c.Fence.Nodes) {
		note(seen, name, c.source.find("fence", "node", name))
	}
	for _, label := range all {
		if c.Fence.Agent != "" && !seen[label] {
			check.fail(c.source.find("fence", "agent"), "the fence agent has no settings for node %q; add [fence.node.%[1]q]", label)
		}
	}
	return check.err()
}

// ReadNodes reads the name, nodeid and ring0_addr of each node in a corosync.conf. Without a nodeid, the ID is 0.
func ReadNodes(path string) (cmap.NodeList, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var nodes cmap.NodeList
	var open []string
	inNode := func() bool { return slices.Equal(open, []string{"nodelist", "node"}) }
	for i, line := range strings.Split(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
		key, text, _ := strings.Cut(line, ":")
		key, text = strings.TrimSpace(key), strings.TrimSpace(text)
		switch name, _, opens := strings.Cut(key, "{"); {
		case strings.HasPrefix(key, "#"):
		case opens:
			if open = append(open, strings.TrimSpace(name)); inNode() {
				nodes = append(nodes, cmap.Node{Votes: 1})
			}
		case key == "}" && len(open) > 0:
			open = open[:len(open)-1]
		case !inNode():
		case key == "name":
			nodes[len(nodes)-1].Name = text
		case key == "ring0_addr":
			addr, _ := netip.ParseAddr(text)
			nodes[len(nodes)-1].Links = []cmap.Link{{Host: text, Addr: addr}}
		case key == "nodeid":
			id, err := strconv.ParseUint(text, 10, 32)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: nodeid must be a number, with nothing after it", path, i+1)
			}
			nodes[len(nodes)-1].ID = ipc.NodeID(id)
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s has no nodelist with a node; is it corosync's configuration?", path)
	}
	slices.SortStableFunc(nodes, func(a, b cmap.Node) int { return cmp.Compare(a.ID, b.ID) })
	return nodes, nil
}
