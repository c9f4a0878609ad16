package conformance_test

import (
	"net/netip"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var onlyReal = regexp.MustCompile(`^runtime\.config\.totem\.token_|\.(bindnetaddr|ev_barrier|atb_type)$`)

// noteKeys records all keys that the simulator has.
func (r *run) noteKeys(m *cmap.Client) {
	for _, prefix := range []string{
		"config.", "logging.", "mine.", "nodelist.", "quorum.", "system.", "totem.", "uidgid.", "runtime.members.",
		"runtime.config.totem.consensus", "runtime.config.totem.token", "runtime.votequorum.",
	} {
		for e, err := range m.Entries(r.ctx, prefix) {
			r.must(err)
			if !onlyReal.MatchString(e.Key) {
				r.note(e.Key, e.Value.Type(), e.Value)
			}
		}
	}
}

func TestMap(t *testing.T) {
	settings := map[string]string{
		"nodelist.node.0.nodeid": "70", "totem.config_version": "7", "totem.max_messages": "20", "totem.interface.0.mcastport": "5500",
		"quorum.wait_for_all": "0", "uidgid.0.uid": "1000", "mine.word": "12",
	}
	compare(t, ipctest.Config{Nodes: 3, Down: []ipc.NodeID{3}, Settings: settings}, func(r *run) {
		m := open(r, 2, cmap.Open)
		r.noteKeys(m)
		r.note(m.Nodes(r.ctx))

		w := testutil.Closing(cmap.Watch(r.ctx, "mine.", &cmap.Config{IPC: r.ipc(2)}))(r)
		r.note(cmap.Set(r.ctx, m, "mine.n", uint8(255)), cmap.Set(r.ctx, m, "mine.n", uint8(255)), m.Adjust(r.ctx, "mine.n", 2))
		r.note(cmap.Set(r.ctx, m, "mine.n", int64(1)), m.Adjust(r.ctx, "mine.n", -3), cmap.Set(r.ctx, m, "mine.b", []byte{}))
		r.note(cmap.Set(r.ctx, m, "mine.f", 1.5), m.Adjust(r.ctx, "mine.f", 1), m.Adjust(r.ctx, "mine.none", 1))
		r.note(cmap.Set(r.ctx, m, "nodelist.x", ""), m.Delete(r.ctx, "totem.cluster_name"), m.Delete(r.ctx, "mine.none"))
		r.note(open(r, 70, cmap.Open).Get(r.ctx, "mine.n"))
		r.must(m.Delete(r.ctx, "mine.word"))
		r.note(await.UpTo(r, w.Next, func(e cmap.Event) bool { return e.Kind == cmap.Deleted }))

		admin := open(r, 70, cfg.Open)
		r.must(r.Reconfigure(map[string]string{
			"nodelist.node.2": "", "totem.max_messages": "", "totem.token": "2000", "totem.cluster_name": "other", "mine.new": "x",
		}))
		r.note(admin.Reload(r.ctx))
		r.settle(2, 70)
		r.noteKeys(m)
		r.must(r.Reconfigure(map[string]string{"totem.token": "soon"}))
		r.note(admin.Reload(r.ctx))
	})
}

func TestLinks(t *testing.T) {
	ipv6 := testcluster.Emulator() == "" // knet needs the socket option IPV6_DONTFRAG, which qemu lacks
	compare(t, ipctest.Config{Nodes: 3, Down: []ipc.NodeID{3}, Links: 2, IPv6: ipv6}, func(r *run) {
		c := open(r, 1, cfg.Open)
		r.note(c.LocalNode(r.ctx))
		r.must(r.Cut(1, 2, 0))
		require.Eventually(r, func() bool {
			s, err := c.NodeStatus(r.ctx, 2)
			return err == nil && !s.Links[0].Connected && s.Links[1].Connected
		}, scenarioLimit, await.Tick)
		r.settle(1, 2)
		r.note(c.Links(r.ctx))
		for id := range ipc.NodeID(5) {
			r.note(c.Addrs(r.ctx, id))
			s, err := c.NodeStatus(r.ctx, id)
			for i := range s.Links {
				s.Links[i].MTU = 0 // which knet is still finding out
			}
			r.note(s, err)
		}
	})
}

func TestLinksKeepTheirNumbersAcrossAGap(t *testing.T) {
	gap := map[string]string{"totem.interface.1": "", "nodelist.node.0.ring1_addr": "", "nodelist.node.1.ring1_addr": ""}
	compare(t, ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Links: 3, Settings: gap}, func(r *run) {
		c := open(r, 1, cfg.Open)
		s, err := c.NodeStatus(r.ctx, 2)
		r.must(err)
		remote := map[int]netip.Addr{}
		for _, link := range s.Links {
			remote[link.Number] = link.Remote
		}
		require.Equal(r, map[int]netip.Addr{0: r.Node(2).Addrs()[0], 2: r.Node(2).Addrs()[2]}, remote)
		r.note(c.Links(r.ctx))

		// The daemon's own answer shows which slots it has used.
		const nodeAt, versionAt, linksAt, linkSize = 16, 24, 40, 520
		raw := testutil.Closing(ipc.Dial(r.ctx, "cfg", r.Node(1).IPC()))(r)
		reply, err := raw.Call(r.ctx, 9, request(9, 32, fields{nodeAt: 2, versionAt: 1})[wire.RequestHeaderSize:])
		r.must(err)
		for slot := range 3 {
			r.note("slot", slot, "enabled", reply.Body[linksAt-wire.ReplyHeaderSize+slot*linkSize])
		}
	})
}

func TestShutdown(t *testing.T) {
	compare(t, ipctest.Config{Nodes: 2}, func(r *run) {
		c, w := open(r, 1, cfg.Open), testutil.Closing(cfg.Watch(r.ctx, &cfg.Config{IPC: r.ipc(1)}))(r)
		victim := testutil.Closing(cfg.Watch(r.ctx, &cfg.Config{IPC: r.ipc(2)}))(r)
		r.note(c.ReopenLogs(r.ctx), c.Kill(r.ctx, 9, "a stranger"), c.Kill(r.ctx, 2, "a member"))
		r.must(r.Node(2).Wait(r.ctx))
		r.notePlanned(victim)
		r.settle(1)

		outcome := make(chan error, 1)
		ask := func(mode cfg.ShutdownMode) *cfg.Question {
			go func() { outcome <- c.Shutdown(r.ctx, mode) }()
			events := await.UpTo(r, w.Next, func(e cfg.Event) bool { return e.Kind == cfg.ShutdownAsked })
			r.note(events[len(events)-1].Question.Mode)
			return events[len(events)-1].Question
		}
		m := open(r, 1, cmap.Open)
		r.must(cmap.Set(r.ctx, m, "cfg.shutdown_timeout", uint32(10)))
		q := ask(cfg.ShutdownRequest)
		r.note("silence", await.Recv(r.T, outcome), q.Allow(r.ctx))

		r.must(cmap.Set(r.ctx, m, "cfg.shutdown_timeout", uint32(scenarioLimit.Milliseconds())))
		q = ask(cfg.ShutdownRequest)
		r.note("veto", open(r, 1, cfg.Open).Shutdown(r.ctx, cfg.ShutdownRequest), q.Veto(r.ctx), await.Recv(r.T, outcome))

		r.note("overruled", ask(cfg.ShutdownRegardless).Veto(r.ctx), await.Recv(r.T, outcome))
		r.must(r.Node(1).Wait(r.ctx))
		r.notePlanned(w)

		r.must(r.Node(1).Restart())
		await.UpTo(r, w.Next, func(e cfg.Event) bool { return e.Kind == cfg.Connected })
		ask(cfg.ShutdownRequest)
		r.note("the watcher has gone", w.Close(), await.Recv(r.T, outcome))
		r.must(r.Node(1).Wait(r.ctx))
	})
}
