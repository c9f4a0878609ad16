package model

import (
	"slices"
	"strings"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// The bits of a track's mask. The first three are also the kinds of change.
const (
	trackDelete = 1 << iota
	trackModify
	trackAdd
	trackPrefix
)

// A track is a subscription to changes of the map.
type track struct {
	handle, cookie uint64
	key            string
	mask           uint32
}

func (t track) covers(key string, kind uint32) bool {
	return t.mask&kind != 0 && (key == t.key || t.mask&trackPrefix != 0 && strings.HasPrefix(key, t.key))
}

func (c *Client) addTrack(r *wire.Reader) {
	const maskAt, cookieAt = 280, 288
	if r.U32(maskAt) >= 2*trackPrefix {
		c.status(r.ID(), ipc.CodeInvalidParam)
		return
	}
	t := track{c.newHandle(), r.U64(cookieAt), requestKey(r), r.U32(maskAt)}
	c.cmap.tracks = append(c.cmap.tracks, t)
	c.replyHandle(r.ID(), t.handle)
}

func (c *Client) deleteTrack(r *wire.Reader) {
	i := slices.IndexFunc(c.cmap.tracks, func(t track) bool { return t.handle == r.U64(handleAt) })
	if i < 0 {
		c.status(r.ID(), ipc.CodeBadHandle)
		return
	}
	c.replyHandle(r.ID(), c.cmap.tracks[i].cookie)
	c.cmap.tracks = slices.Delete(c.cmap.tracks, i, i+1)
}

// store sets a key, or deletes it for the zero value, and tells who tracks it.
func (d *daemon) store(key string, v value) (changed bool) {
	old, kind := d.keys[key], uint32(trackModify)
	switch {
	case v == old:
		return false
	case v.typ == typeNone:
		kind = trackDelete
	case old.typ == typeNone:
		kind = trackAdd
	}
	if d.keys[key] = v; kind == trackDelete {
		delete(d.keys, key)
	}
	for c := range d.clientsOf(CMap) {
		for _, t := range c.cmap.tracks {
			if t.covers(key, kind) {
				c.event(changeEvent(t.cookie, key, kind, old, v))
			}
		}
	}
	return true
}

func changeEvent(cookie uint64, key string, kind uint32, before, after value) wire.Message {
	const (
		event, cookieAt, keyAt, kindAt                           = 9, 24, 32, 296
		newTypeAt, oldTypeAt, newLengthAt, oldLengthAt, valuesAt = 304, 312, 320, 328, 336
	)
	m := newMessage(event, valuesAt+len(after.data)+len(before.data))
	m.PutU64(cookieAt, cookie)
	putKey(m, keyAt, key)
	m.PutU32(kindAt, kind)
	m[newTypeAt], m[oldTypeAt] = byte(after.typ), byte(before.typ)
	m.PutU64(newLengthAt, uint64(len(after.data)))
	m.PutU64(oldLengthAt, uint64(len(before.data)))
	m.PutString(valuesAt, after.data+before.data)
	return m
}
