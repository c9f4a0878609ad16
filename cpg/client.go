package cpg

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A Client asks the daemon about groups, without being in one. It caches
// nothing, and connects again when it must. It is safe for concurrent use.
type Client struct{ c *redial.Client }

// Open returns a Client. It waits for a daemon that is not up yet. The context
// bounds only Open itself.
func Open(ctx context.Context, cfg *ipc.Config) (*Client, error) {
	c, err := redial.OpenClient(ctx, cpgwire.Service, cfg, nil)
	if err != nil {
		return nil, err
	}
	return &Client{c}, nil
}

// Close disconnects, and ends the calls under way with [ipc.ErrClosed]. It may
// be called again, and returns nil.
func (c *Client) Close() error { return cmp.Or(c, new(Client)).c.Close() }

// LocalNode returns the id of the daemon's node.
func (c *Client) LocalNode(ctx context.Context) (node ipc.NodeID, err error) {
	err = c.c.Do(ctx, "local node", func(l *redial.Link) (err error) {
		node, err = localNode(ctx, l)
		return err
	})
	return node, err
}

func localNode(ctx context.Context, l *redial.Link) (node ipc.NodeID, err error) {
	const id, replyID, nodeAt = 4, 7, 24
	err = l.Ask(ctx, wire.NewMessage(id, wire.RequestHeaderSize), replyID, func(r *wire.Reader) { node = ipc.NodeID(r.U32(nodeAt)) })
	return node, err
}

// Members returns the members of a group, sorted by node and process. A group
// that does not exist has none.
func (c *Client) Members(ctx context.Context, name string) (members []Member, err error) {
	if err := cpgwire.CheckName(name); err != nil {
		return nil, wrap("members", err)
	}
	err = c.c.Do(ctx, "members", func(l *redial.Link) error {
		limit, err := askRequestLimit(ctx, l)
		switch {
		case err != nil:
			return err
		case limit == smallRequestLimit: // more than 16 members would overrun the daemon's reply
			groups, err := listGroups(ctx, l)
			members = sortMembers(groups[name])
			return err
		}
		return askMembers(ctx, l, name, func(r *wire.Reader) { members = decodeMemberList(r) })
	})
	if err != nil {
		return nil, err
	}
	return members, nil
}

func askMembers(ctx context.Context, l *redial.Link, name string, decode func(*wire.Reader)) error {
	const id, size, nameAt, replyID = 3, 152, 16, 3
	request := wire.NewMessage(id, size)
	cpgwire.PutName(request, nameAt, name)
	return l.Ask(ctx, request, replyID, decode)
}

func decodeMemberList(r *wire.Reader) []Member {
	const countAt, listAt = 24, 32
	return sortMembers(toMembers(cpgwire.Addresses(r, r.U32(countAt), listAt)))
}

func sortMembers(members []Member) []Member {
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.PID, b.PID)) })
	return members
}

// GroupInfo is a group and its members.
type GroupInfo struct {
	// Name is the exact name, with its NUL if it has one.
	Name string
	// Members is sorted by node and process.
	Members []Member
}

// Groups returns all groups in the ring as of one moment, sorted by name.
func (c *Client) Groups(ctx context.Context) ([]GroupInfo, error) {
	var members map[string][]Member
	err := c.c.Do(ctx, "groups", func(l *redial.Link) (err error) {
		members, err = listGroups(ctx, l)
		return err
	})
	if err != nil {
		return nil, err
	}
	var groups []GroupInfo
	for _, name := range slices.Sorted(maps.Keys(members)) {
		groups = append(groups, GroupInfo{name, sortMembers(members[name])})
	}
	return groups, nil
}

func listGroups(ctx context.Context, l *redial.Link) (map[string][]Member, error) {
	const (
		openID, openSize, openTypeAt, allGroups, openReply, openHandleAt = 5, 160, 152, 3, 9, 24
		nextID, nextReply, closeID, closeReply, handleSize, handleAt     = 6, 10, 7, 11, 24, 16
	)
	open, next, done := wire.NewMessage(openID, openSize), wire.NewMessage(nextID, handleSize), wire.NewMessage(closeID, handleSize)
	open.PutU32(openTypeAt, allGroups)
	err := l.Ask(ctx, open, openReply, func(r *wire.Reader) {
		next.PutU64(handleAt, r.U64(openHandleAt))
		done.PutU64(handleAt, r.U64(openHandleAt))
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		// If this fails too, the daemon keeps its copy of the list until Close.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeHurried)
		defer cancel()
		_ = l.Ask(ctx, done, closeReply, nil)
	}()
	members := map[string][]Member{}
	for err == nil {
		err = l.Ask(ctx, next, nextReply, func(r *wire.Reader) {
			name, m := decodeGroupEntry(r)
			members[name] = append(members[name], m)
		})
	}
	if !errors.Is(err, ipc.CodeNoSections) {
		return nil, err
	}
	return members, nil
}

func decodeGroupEntry(r *wire.Reader) (string, Member) {
	const nameAt, nodeAt, pidAt = 24, 160, 164
	return cpgwire.Name(r, nameAt), Member{ipc.NodeID(r.U32(nodeAt)), r.U32(pidAt)}
}
