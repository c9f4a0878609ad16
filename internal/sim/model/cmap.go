package model

import (
	"regexp"
	"slices"
	"strings"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Each reply has the id of its request, except the reply to selectMap.
var cmapRequests = []request{
	0: {serve: notOnStats((*Client).setKey), size: 296},
	1: {serve: notOnStats((*Client).deleteKey), size: 280},
	2: {serve: (*Client).getKey, size: 288},
	3: {serve: notOnStats((*Client).adjustKey), size: 288},
	4: {serve: (*Client).openWalk, size: 280},
	5: {serve: (*Client).stepWalk, size: 24},
	6: {serve: (*Client).closeWalk, size: 24},
	7: {serve: notOnStats((*Client).addTrack), size: 296},
	8: {serve: (*Client).deleteTrack, size: 24},
	9: {serve: (*Client).selectMap, size: 24, since: V303},
}

type cmapClient struct {
	walks  map[uint64]*walk
	tracks []track
	stats  bool // it has selected the statistics map
}

const keyText, keySize = 8, 256 // behind a key's length

func requestKey(r *wire.Reader) string { return r.String(wire.RequestHeaderSize+keyText, keySize) }

func putKey(m wire.Message, off int, key string) {
	m.PutU16(off, uint16(len(key)))
	m.PutString(off+keyText, key)
}

var (
	goodKey = regexp.MustCompile(`^[\w./:-]{3,255}$`)
	// fixedKey matches what neither a client nor a reload can change.
	fixedKey = regexp.MustCompile(`^(totem\.(crypto_cipher|crypto_hash|crypto_model|keyfile|key|secauth|ip_version|rrp_mode|` +
		`transport|cluster_name|netmtu|threads|version|nodeid|clear_node_high_bit)|quorum\.(allow_downscale|wait_for_all|` +
		`last_man_standing(_window)?|expected_votes_tracking|auto_tie_breaker(_node)?))$`)
)

func hasAnyPrefix(key string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (d *daemon) readOnly(key string) bool {
	byVersion := []string{"system.", "nodelist."}
	if d.version == V24 {
		byVersion = []string{"runtime.connections."}
	}
	if key == "totem.crypto_model" && d.version <= V312 {
		return false
	}
	return fixedKey.MatchString(key) || key == reloadingKey || key == totemReloadingKey || hasAnyPrefix(key, byVersion...) ||
		hasAnyPrefix(key, "internal_configuration.", "runtime.services.", "runtime.config.", "runtime.totem.", "uidgid.config.")
}

// write stores what a client has asked for, and acts on it.
func (d *daemon) write(key string, v value) {
	const cancelWait = "quorum.cancel_wait_for_all"
	switch changed := d.store(key, v); {
	case !changed:
	case key == cancelWait && d.votes != nil && d.number(key, 0) != 0:
		d.store(key, u8Value(0))
		d.changeRingVotes((*tally).stopWaiting)
	case hasAnyPrefix(key, "quorum.", "nodelist."):
		d.rereadVotes()
	}
}

func (c *Client) setKey(r *wire.Reader) {
	const lengthAt, typeAt, valueAt = 280, 288, 296
	key := requestKey(r)
	v, ok := newValue(valueType(r.U8(typeAt)), string(r.Bytes(valueAt, r.Count(r.U64(lengthAt), valueAt, 1))))
	code := ipc.CodeOK
	switch {
	case c.d.readOnly(key):
		code = ipc.CodeAccess
	case !ok || r.Err() != nil:
		code = ipc.CodeInvalidParam
	case !goodKey.MatchString(key):
		code = ipc.CodeNameTooLong
	default:
		c.d.write(key, v)
	}
	c.status(r.ID(), code)
}

// checkChange says whether a client may change a key that has to exist.
func (d *daemon) checkChange(key string) ipc.Code {
	switch {
	case d.readOnly(key):
		return ipc.CodeAccess
	case d.keys[key].typ == typeNone:
		return ipc.CodeNotExist
	}
	return ipc.CodeOK
}

func (c *Client) deleteKey(r *wire.Reader) {
	code := c.d.checkChange(requestKey(r))
	if code == ipc.CodeOK {
		c.d.write(requestKey(r), value{})
	}
	c.status(r.ID(), code)
}

func (c *Client) adjustKey(r *wire.Reader) {
	const stepAt = 280
	key := requestKey(r)
	code, old := c.d.checkChange(key), c.d.keys[key]
	switch n, ok := old.integer(); {
	case code != ipc.CodeOK:
	case !ok:
		code = ipc.CodeInvalidParam
	default:
		c.d.write(key, integerValue(old.typ, n+uint64(r.I32(stepAt))))
	}
	c.status(r.ID(), code)
}

func (c *Client) getKey(r *wire.Reader) {
	const capacityAt, lengthAt, typeAt, valueAt = 280, 24, 32, 40
	if c.crashesOn(requestKey(r)) {
		return
	}
	switch v, capacity := c.keys()[requestKey(r)], r.U64(capacityAt); {
	case v.typ == typeNone:
		c.status(r.ID(), ipc.CodeNotExist)
	case capacity > 0 && capacity < uint64(len(v.data)):
		c.status(r.ID(), ipc.CodeInvalidParam)
	case capacity > uint64(c.maxMessage):
		c.d.logf("a reply of %d bytes does not fit the connection, and is not sent", capacity)
	default:
		m := newMessage(r.ID(), valueAt+int(capacity))
		m.PutU64(lengthAt, uint64(len(v.data)))
		m[typeAt] = byte(v.typ)
		copy(m[valueAt:], v.data)
		c.reply(m)
	}
}

// A walk is an iterator over the live map.
type walk struct {
	prefix, last string
	ended        bool // it stands on no key any longer
	removed      bool // the key that it stands on was removed once
}

func (c *Client) openWalk(r *wire.Reader) {
	if c.cmap.walks == nil {
		c.cmap.walks = map[uint64]*walk{}
	}
	handle := c.newHandle()
	c.cmap.walks[handle] = &walk{prefix: requestKey(r)}
	c.replyHandle(r.ID(), handle)
}

func (c *Client) stepWalk(r *wire.Reader) {
	const size, keyAt, lengthAt, typeAt = 304, 24, 288, 296
	w := c.cmap.walks[r.U64(handleAt)]
	if w == nil {
		c.status(r.ID(), ipc.CodeBadHandle)
		return
	}
	next, keys := "", c.keys()
	for key := range keys {
		if key > w.last && strings.HasPrefix(key, w.prefix) && (next == "" || key < next) {
			next = key
		}
	}
	if w.ended = next == ""; w.ended {
		c.status(r.ID(), ipc.CodeNoSections)
		return
	}
	if c.crashesOn(next) {
		return
	}
	w.last, w.removed = next, false
	m := newMessage(r.ID(), size)
	putKey(m, keyAt, next)
	m.PutU64(lengthAt, uint64(len(keys[next].data)))
	m[typeAt] = byte(keys[next].typ)
	c.reply(m)
}

func (c *Client) closeWalk(r *wire.Reader) {
	code := ipc.CodeOK
	if c.cmap.walks[r.U64(handleAt)] == nil {
		code = ipc.CodeBadHandle
	}
	delete(c.cmap.walks, r.U64(handleAt))
	c.status(r.ID(), code)
}

func (c *Client) selectMap(r *wire.Reader) {
	const mapAt, configuration, statistics, reply = 16, 0, 1, 10
	switch which := r.I32(mapAt); {
	case len(c.cmap.walks)+len(c.cmap.tracks) > 0:
		c.status(reply, ipc.CodeBusy)
	case which == configuration, which == statistics:
		c.cmap.stats = which == statistics
		c.status(reply, ipc.CodeOK)
	default:
		c.status(reply, ipc.CodeNotExist)
	}
}
