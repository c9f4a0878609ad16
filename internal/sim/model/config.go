package model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/ipc"
)

const (
	nodePrefix = "nodelist.node."
	maxLinks   = 8
)

// A config is a corosync.conf as one daemon has read it.
type config struct {
	keys     map[string]value
	nodes    []configuredNode // in the order of the node list
	provider bool
}

type configuredNode struct {
	id    ipc.NodeID
	links []configuredLink // in ascending order
}

type configuredLink struct {
	number int
	addr   netip.Addr
}

// node returns a node of the list, or nil.
func (c *config) node(id ipc.NodeID) *configuredNode {
	if i := slices.IndexFunc(c.nodes, func(n configuredNode) bool { return n.id == id }); i >= 0 {
		return &c.nodes[i]
	}
	return nil
}

var (
	notSimulated = regexp.MustCompile(`^quorum\.(device\..*|auto_tie_breaker|last_man_standing|allow_downscale|expected_votes_tracking)$`)

	// The settings that corosync keeps as numbers. All others are strings.
	numberKeys = map[valueType]*regexp.Regexp{
		typeU8: regexp.MustCompile(`^(quorum\.(two_node|wait_for_all|auto_tie_breaker|last_man_standing|allow_downscale|` +
			`expected_votes_tracking)|totem\.interface\.\d+\.(ttl|knet_link_priority))$`),
		typeU16: regexp.MustCompile(`^totem\.interface\.\d+\.mcastport$`),
		typeU32: regexp.MustCompile(`^(nodelist\.node\.\d+\.(nodeid|quorum_votes)|quorum\.(expected_votes|votes|last_man_standing_window)|` +
			`totem\.(version|nodeid|token(_\w+)?|hold|join|send_join|consensus|merge|downcheck|\w+_const|heartbeat_failures_allowed|` +
			`max_network_delay|window_size|max_messages|netmtu|knet_(mtu|pmtud_interval|compression_threshold)|` +
			`interface\.\d+\.knet_(ping_\w+|pong_count)))$`),
		typeU64: regexp.MustCompile(`^totem\.config_version$`),
	}

	numberedKey = regexp.MustCompile(`^(nodelist\.node|totem\.interface|uidgid)\.(\d+)\.(.+)$`)
)

// checkSimulated refuses the settings under which a real cluster would decide
// otherwise on quorum. Ignoring them would let a wrong test pass.
func checkSimulated(settings map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if notSimulated.MatchString(key) && settings[key] != "0" {
			return fmt.Errorf("%w: the setting %q needs a real cluster", errors.ErrUnsupported, key)
		}
	}
	return nil
}

func parseConfig(settings map[string]string, self ipc.NodeID) (config, error) {
	provider := settings["quorum.provider"]
	if provider != "" && provider != "corosync_votequorum" {
		return config{}, fmt.Errorf("there is no quorum provider %q", provider)
	}
	conf := config{keys: map[string]value{}, provider: provider != ""}
	texts := mapKeys(settings)
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		var err error
		if conf.keys[key], err = parseValue(key, texts[key]); err != nil {
			return config{}, fmt.Errorf("setting %q: %w", key, err)
		}
	}
	for position := 0; ; position++ {
		n, err := parseNode(texts, position)
		switch {
		case err != nil:
			return config{}, err
		case n.id == self:
			conf.keys["nodelist.local_node_pos"] = u32Value(uint32(position))
		case n.links == nil && conf.node(self) == nil:
			return config{}, fmt.Errorf("node %d is not in the node list", self)
		case n.links == nil:
			return conf, nil
		}
		conf.nodes = append(conf.nodes, n)
	}
}

// mapKeys gives the settings the names that they have in the map. That numbers
// nodes without gaps, interfaces by their links, and users by their ids.
func mapKeys(settings map[string]string) map[string]string {
	var nodes []int
	for key := range settings {
		if m := numberedKey.FindStringSubmatch(key); m != nil && strings.HasPrefix(key, nodePrefix) {
			n, _ := strconv.Atoi(m[2]) // the pattern has only digits
			nodes = append(nodes, n)
		}
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))

	texts := map[string]string{}
	for key, text := range settings {
		switch m := numberedKey.FindStringSubmatch(key); {
		case m == nil:
			texts[key] = text
		case m[1] == "uidgid":
			texts[fmt.Sprintf("uidgid.config.%s.%s", m[3], text)] = "1"
		case m[1] == "nodelist.node":
			n, _ := strconv.Atoi(m[2])
			texts[fmt.Sprintf("%s%d.%s", nodePrefix, slices.Index(nodes, n), m[3])] = text
		case m[3] != "linknumber":
			link, _ := strconv.Atoi(settings[m[1]+"."+m[2]+".linknumber"]) // 0 if there is none
			texts[fmt.Sprintf("%s.%d.%s", m[1], link, m[3])] = text
		}
	}
	return texts
}

func parseValue(key, text string) (value, error) {
	if !goodKey.MatchString(key) {
		return value{}, errors.New("the map cannot hold such a key")
	}
	if strings.HasPrefix(key, "uidgid.config.") {
		return u8Value(1), nil
	}
	for typ, keys := range numberKeys {
		if keys.MatchString(key) {
			n, err := strconv.ParseUint(text, 10, 8*widths[typ])
			return integerValue(typ, n), err
		}
	}
	return stringValue(text), nil
}

// parseNode returns a node without links for a position behind the list's end.
func parseNode(texts map[string]string, position int) (n configuredNode, err error) {
	prefix := fmt.Sprintf("%s%d.", nodePrefix, position)
	for number := range maxLinks {
		key := fmt.Sprintf("%sring%d_addr", prefix, number)
		if text, ok := texts[key]; ok {
			addr, err := netip.ParseAddr(text)
			if err != nil {
				return n, fmt.Errorf("setting %q: a simulated node resolves no names: %w", key, err)
			}
			n.links = append(n.links, configuredLink{number, addr})
		}
	}
	if n.links == nil {
		return n, nil
	}
	id, _ := strconv.ParseUint(texts[prefix+"nodeid"], 10, 32) // checked as a value, or absent
	if n.id = ipc.NodeID(id); n.id == 0 {
		n.id = ipc.NodeID(binary.BigEndian.Uint32(n.links[0].addr.AsSlice()))
	}
	return n, nil
}
