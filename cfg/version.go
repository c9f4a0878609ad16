package cfg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/version"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A Version is the range of releases that a daemon can be. Corosync does not tell
// its release, so the range follows from the features that the daemon shows.
type Version struct {
	// Oldest and Newest are the ends of the range, such as "3.1.7" and "3.1.9".
	// Newest is empty if the daemon shows every feature that this package knows.
	Oldest, Newest string
}

// AtLeast reports whether the daemon is known to be the given release or a later one.
func (v Version) AtLeast(major, minor, patch int) bool {
	oldest := make([]int, 3)
	_, err := fmt.Sscanf(v.Oldest, "%d.%d.%d", &oldest[0], &oldest[1], &oldest[2])
	return err == nil && slices.Compare(oldest, []int{major, minor, patch}) >= 0
}

// String returns a text such as "3.1.6", "3.1.7 to 3.1.9" or "3.1.10 or later", and
// "unknown" for the zero Version.
func (v Version) String() string {
	switch {
	case v.Oldest == "":
		return "unknown"
	case v.Newest == "":
		return v.Oldest + " or later"
	case v.Newest == v.Oldest:
		return v.Oldest
	}
	return v.Oldest + " to " + v.Newest
}

// Version returns the range of releases that the local daemon can be. It changes
// nothing, and also needs the daemon's cmap and quorum sockets. A distribution may
// have patched its daemon, so that it has some fixes of a later release.
func (c *Client) Version(ctx context.Context) (v Version, err error) {
	err = c.c.Do(ctx, "version", func(l *redial.Link) (err error) {
		v, err = c.findVersion(ctx, l)
		return err
	})
	return v, err
}

// findVersion goes from the oldest feature to the newest, and stops at the first that
// is missing. So corosync 2 gets no request that it does not know, and one feature
// that was patched into an old release does not make that look new.
func (c *Client) findVersion(ctx context.Context, l *redial.Link) (Version, error) {
	type feature func() (bool, error)
	hasSetting := func(name string) feature {
		return func() (bool, error) { return version.HasKey(ctx, l, "runtime.config.totem."+name) }
	}
	protectsSetting := func(name string) feature {
		return func() (bool, error) { return version.ProtectsKey(ctx, l, "totem."+name) }
	}
	v := Version{"2.0.0", "2.4.6"}
	for _, next := range []struct {
		Version
		shows feature
	}{
		{Version{"3.0.0", "3.0.1"}, func() (bool, error) { old, err := version.Is24(ctx, l); return !old, err }},
		{Version{"3.0.2", "3.0.4"}, hasSetting("block_unlisted_ips")},
		{Version{"3.1.0", "3.1.0"}, func() (bool, error) { return hasQuorumModels(ctx, l) }},
		{Version{"3.1.1", "3.1.2"}, func() (bool, error) { return c.hasNodeStatus(ctx, l) }},
		{Version{"3.1.3", "3.1.5"}, protectsSetting("crypto_model")},
		{Version{"3.1.6", "3.1.6"}, hasSetting("cancel_token_hold_on_retransmit")},
		{Version{"3.1.7", "3.1.9"}, hasSetting("knet_mtu")},
		{Version{"3.1.10", ""}, protectsSetting("ip_dscp")},
	} {
		switch shown, err := next.shows(); {
		case err != nil:
			return Version{}, err
		case !shown:
			return v, nil
		}
		v = next.Version
	}
	return v, nil
}

func hasQuorumModels(ctx context.Context, l *redial.Link) (bool, error) {
	const selectModel, size = 4, 24
	code, err := version.Ask(ctx, l, "quorum", wire.NewMessage(selectModel, size))
	return code == ipc.CodeOK, err
}

func (c *Client) hasNodeStatus(ctx context.Context, l *redial.Link) (bool, error) {
	switch _, err := c.nodeStatus(ctx, l, 0); {
	case errors.Is(err, errors.ErrUnsupported):
		return false, nil
	case errors.Is(err, ipc.CodeFailedOperation): // the node is missing from its own list
		return true, nil
	default:
		return err == nil, err
	}
}

// A versionGate guards the requests that came after corosync 2.4.
type versionGate struct {
	passed atomic.Uint64 // the latest epoch known to have a newer daemon
}

// pass runs ask if that is safe. Its request must have no parameter that the
// daemon could refuse, as that looks the same as a request that it lacks.
func (g *versionGate) pass(ctx context.Context, l *redial.Link, feature, since string, ask func() error) error {
	if g.passed.Load() != uint64(l.Epoch) {
		old, err := version.Is24(ctx, l)
		if err != nil {
			return err
		}
		if old {
			return errs.NotSent(version.Needs(feature, since))
		}
		g.passed.Store(uint64(l.Epoch))
	}
	err := ask()
	if errors.Is(err, ipc.CodeInvalidParam) {
		return version.Needs(feature, since)
	}
	return err
}
