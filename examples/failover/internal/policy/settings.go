package policy

import (
	"maps"

	"github.com/go-corosync/corosync/ipc"
)

// Settings are what the operator has ordered. Each key merges by itself, so all nodes come
// to the same settings in whatever order they hear them. They are never changed in place.
type Settings map[Key]Setting

// A Setting replaces those of its key with a lower token. The one with the same token that
// is off says that the order has been carried out.
type Setting struct {
	Token uint64 `json:"token,string"`
	On    bool   `json:"on,omitzero"`
	// Node is the target of a move, or the one on which an address was left. Service had that address.
	Service string     `json:"service,omitzero"`
	Node    ipc.NodeID `json:"node,omitzero"`
	// Digest is the one that all nodes had for a service when it became [Unguarded], if they agreed.
	Digest string `json:"digest,omitzero"`
}

// A Key names a setting.
type Key string

// Maintenance is the key that stops all management.
const Maintenance Key = "maintenance"

// Drain returns the key that keeps all services off a node.
func Drain(node ipc.NodeID) Key { return Key("drain/" + nodeKey(node)) }

// Fenced returns the key which says that a node was off after the maintenance of that token.
func Fenced(node ipc.NodeID) Key { return Key("fenced/" + nodeKey(node)) }

// Disable returns the key that stops a service.
func Disable(service string) Key { return Key("disable/" + service) }

// Move returns the key that moves a service once.
func Move(service string) Key { return Key("move/" + service) }

// Restart returns the key that restarts a service once.
func Restart(service string) Key { return Key("restart/" + service) }

// Clear returns the key whose every new token makes all nodes forget a service's failures.
func Clear(service string) Key { return Key("clear/" + service) }

// Unguarded returns the key which says that a service may be running without its lock. It is
// set together with [Maintenance], and lasts until each node is accounted for after that.
func Unguarded(service string) Key { return Key("unguarded/" + service) }

// LeftOn returns the key which says that failover serve on a node may have left services without their locks, under
// whatever name. It is set together with [Maintenance], and lasts until that node runs none, or is fenced.
func LeftOn(node ipc.NodeID) Key { return Key("left/" + nodeKey(node)) }

// LeftAddress returns the key which says that a service from flags may have left the address of a claim without its
// lock. It is set together with [Maintenance], and makes any service with that address [Unguarded].
func LeftAddress(claim string) Key { return Key("address/" + claim) }

func (s Setting) replaces(old Setting) bool {
	return s.Token > old.Token || s.Token == old.Token && old.On && (!s.On || s.Node > old.Node)
}

// Covers reports whether merging others would change nothing.
func (s Settings) Covers(others Settings) bool {
	for key, setting := range others {
		if setting.replaces(s[key]) {
			return false
		}
	}
	return true
}

// Merge returns the later setting of each key.
func (s Settings) Merge(others Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, s)
	for key, setting := range others {
		if setting.replaces(merged[key]) {
			merged[key] = setting
		}
	}
	return merged
}

// NextToken returns the token for a change in a quorate ring. It is above those of earlier
// rings, even if only absent nodes know them.
func (s Settings) NextToken(ring ipc.RingID) uint64 {
	token := ring.Seq << 24
	for _, setting := range s {
		token = max(token, setting.Token)
	}
	return token + 1
}
