package cpg

import (
	"context"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
)

// The length of the longest request that a daemon can pass on, in the usual build and
// in one that was configured with --enable-small-memory-footprint. The handshake grants
// a longer one all the same, and that crashes every daemon that receives it.
const (
	usualRequestLimit = 1 << 20
	smallRequestLimit = 64 << 10
)

// askRequestLimit tells the two builds apart by the reply to a request for members,
// which has room for 384 of them in the usual build and for 16 in the small one. It asks
// about the empty name, which no group has.
func askRequestLimit(ctx context.Context, l *redial.Link) (int, error) {
	const smallReplySize = 32 + 16*24
	limit := usualRequestLimit
	err := askMembers(ctx, l, "", func(r *wire.Reader) {
		if r.Size() <= smallReplySize {
			limit = smallRequestLimit
		}
	})
	return limit, err
}
