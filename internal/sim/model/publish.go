package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-corosync/corosync/ipc"
)

const (
	// connectionsKey exists only in 2.4, and is how clients tell that version.
	connectionsKey = "runtime.connections.active"

	reloadingKey      = "config.reload_in_progress"
	totemReloadingKey = "config.totemconfig_reload_in_progress"
)

// publishConfig puts the configuration into the map, with what follows from it.
func (d *daemon) publishConfig() {
	const defaultToken, defaultCoefficient = 3000, 650
	for _, key := range slices.Sorted(maps.Keys(d.config.keys)) {
		d.store(key, d.config.keys[key])
	}
	perNode := d.number("totem.token_coefficient", defaultCoefficient)
	token := d.number("totem.token", defaultToken) + perNode*uint32(max(0, len(d.config.nodes)-2))
	d.store("runtime.config.totem.token", u32Value(token))
	d.store("runtime.config.totem.consensus", u32Value(d.number("totem.consensus", token+token/5)))

	// Clients tell releases apart by these.
	d.store("runtime.config.totem.block_unlisted_ips", u32Value(bit(d.keys["totem.block_unlisted_ips"] != stringValue("no"))))
	if d.version >= V31 {
		const cancelHold = "totem.cancel_token_hold_on_retransmit"
		d.store("runtime.config."+cancelHold, u32Value(bit(d.keys[cancelHold] == stringValue("yes"))))
		d.store("runtime.config.totem.knet_mtu", u32Value(d.number("totem.knet_mtu", 0)))
	}
}

// reload reads the configuration again. The votes follow in rereadVotes.
func (d *daemon) reload() ipc.Code {
	d.store(totemReloadingKey, u8Value(1))
	conf, err := parseConfig(d.cluster.settings, d.id)
	if err != nil {
		d.logf("cannot reload: %v", err)
		if d.version < V312 {
			return ipc.CodeLibrary
		}
		return ipc.CodeInvalidParam
	}
	d.logf("reloading the configuration")
	d.store(reloadingKey, u8Value(1))

	stays := func(key string, _ value) bool {
		return fixedKey.MatchString(key) || key == "quorum.provider" || strings.HasPrefix(key, "system.")
	}
	maps.DeleteFunc(conf.keys, stays)
	for _, key := range slices.Sorted(maps.Keys(d.keys)) {
		_, configured := conf.keys[key]
		if !configured && !stays(key, value{}) && hasAnyPrefix(key, "logging.", "totem.", "nodelist.", "quorum.", "uidgid.config.") {
			d.store(key, value{})
		}
	}
	d.config = conf
	d.publishConfig()

	if d.version >= V312 {
		d.store("config.reload_status", integerValue(typeI32, uint64(ipc.CodeOK)))
	}
	d.store(totemReloadingKey, u8Value(0))
	d.store(reloadingKey, u8Value(0))
	return ipc.CodeOK
}

func (d *daemon) publishMembers(t transition) {
	key := func(of *daemon, name string) string { return fmt.Sprintf("runtime.members.%d.%s", of.id, name) }
	for _, gone := range t.left {
		d.store(key(gone, "status"), stringValue("left"))
	}
	for _, come := range t.joined {
		var addrs strings.Builder
		for _, l := range come.config.node(come.id).links {
			fmt.Fprintf(&addrs, "r(%d) ip(%v) ", l.number, l.addr)
		}
		version, _ := come.keys["totem.config_version"].integer()
		d.store(key(come, "config_version"), u64Value(version))
		d.store(key(come, "ip"), stringValue(addrs.String()))
		d.store(key(come, "join_count"), u32Value(d.number(key(come, "join_count"), 0)+1))
		d.store(key(come, "status"), stringValue("joined"))
	}
}

func (d *daemon) publishVotes() {
	const prefix = "runtime.votequorum."
	t := d.votes
	d.store(prefix+"this_node_id", u32Value(uint32(d.id)))
	d.store(prefix+"two_node", u8Value(bit(t.twoNode)))
	if t.waitForAll {
		d.store(prefix+"wait_for_all_status", u8Value(bit(t.waiting)))
	}
	if t.quorate {
		d.store(prefix+"lowest_node_id", u32Value(uint32(d.members[0].id)))
		d.store(prefix+"highest_node_id", u32Value(uint32(d.members[len(d.members)-1].id)))
	}
}

func (d *daemon) publishConnections() {
	if d.version == V24 {
		d.store(connectionsKey, u64Value(uint64(len(d.clients))))
	}
}
