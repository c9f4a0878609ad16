package resource

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

func floating(prefix, device string) config.Resource {
	return config.Resource{Address: netip.MustParsePrefix(prefix), Interface: device}
}

func forBothFamilies(t *testing.T, test func(t *testing.T, n *node, s *config.Service, ip, neighbour string)) {
	t.Parallel()
	for prefix, neighbour := range map[string]string{"10.77.0.50/25": "10.77.0.2", "fd77::50/80": "fd77::2"} {
		t.Run(neighbour, func(t *testing.T) {
			if r := floating(prefix, ""); wired(t) {
				test(t, newNode(t), service("s", r), r.Address.Addr().String(), neighbour)
			}
		})
	}
}

func TestAnAddressLastsAsLongAsTheLease(t *testing.T) {
	forBothFamilies(t, func(t *testing.T, n *node, s *config.Service, ip, neighbour string) {
		g := n.started(s)
		assert.Regexp(t, `valid_lft 35\d\dsec`, shown(t, ip))
		assert.NotContains(t, shown(t, ip), "tentative")
		assert.NotContains(t, sh(t, "ip route get "+neighbour), ip)
		n.Renew(time.Now().Add(2 * time.Hour))
		await.Until(t, "it is renewed", func() bool { return strings.Contains(shown(t, ip), "valid_lft 71") })
		require.NoError(t, g.Stop(n.ctx))
		n.network.refresh(true)
		assert.Empty(t, shown(t, ip))

		for _, left := range []time.Duration{1900 * time.Millisecond, 0} {
			n.Renew(time.Now().Add(time.Hour))
			require.NoError(t, g.Start(n.ctx, n.ctx, 1))
			n.Renew(time.Now().Add(left))
			assert.ErrorContains(t, g.Watch(n.ctx), "is gone")
			require.NoError(t, g.Stop(n.ctx))
		}
	})
}

func TestAnAddressOutlivesARestartUnderMaintenance(t *testing.T) {
	forBothFamilies(t, func(t *testing.T, n *node, s *config.Service, ip, _ string) {
		g := n.started(s)
		n.Suspend()
		g.Close()
		assert.Contains(t, shown(t, ip), "valid_lft forever")

		h, err := NewHost(n.dir, n.logs.Logger())
		require.NoError(t, err)
		defer h.Close()
		g = h.NewGroup(s)
		defer g.Close()
		n.expect(Running, g)
		h.Renew(time.Now().Add(time.Hour))
		await.Until(t, "it has a lifetime", func() bool { return strings.Contains(shown(t, ip), "valid_lft 35") })
		require.NoError(t, g.Start(n.ctx, n.ctx, 1))
		h.Suspend()
		h.Renew(time.Now())
		await.Until(t, "it is gone without a lease", func() bool { return shown(t, ip) == "" })
		require.NoError(t, g.Stop(n.ctx))
	})
}

func TestALeftoverIsRemovedButNeverTheNodesOwnAddress(t *testing.T) {
	forBothFamilies(t, func(t *testing.T, n *node, s *config.Service, ip, _ string) {
		n.started(s).Close()
		for _, other := range []*config.Service{service("other", s.Resources...), service("own", floating("10.77.0.1/24", ""), floating("fd77::1/64", ""))} {
			g := n.group(other)
			found, err := g.Probe(n.ctx)
			assert.Equal(t, Stopped, found)
			assert.ErrorContains(t, err, "this node has it already")
			assert.Error(t, g.Start(n.ctx, n.ctx, 1))
			assert.NoError(t, g.Stop(n.ctx))
		}
		g := n.group(s)
		n.expect(Running, g)
		require.NoError(t, g.Stop(n.ctx))
		assert.Empty(t, shown(t, ip))
		assert.Contains(t, shown(t, "10.77.0.1"), "valid_lft forever")
		assert.Contains(t, shown(t, "fd77::1"), "valid_lft forever")
	})
}

func TestLostCarrierAndARemovalAreNoticedWithoutACheck(t *testing.T) {
	forBothFamilies(t, func(t *testing.T, n *node, s *config.Service, ip, _ string) {
		g := n.started(s)
		sh(t, "ip addr flush to "+ip)
		require.ErrorContains(t, g.Watch(n.ctx), "is gone")
		require.NoError(t, g.Stop(n.ctx))
		require.NoError(t, g.Start(n.ctx, n.ctx, 1))
		sh(t, "ip link set peer down")
		require.ErrorContains(t, g.Watch(n.ctx), "eth0 has no carrier")
		require.NoError(t, g.Stop(n.ctx))
		_, err := g.Probe(n.ctx)
		assert.ErrorContains(t, err, "eth0 has no carrier")
	})
}

func TestANeighbourLearnsWhereTheAddressIs(t *testing.T) {
	forBothFamilies(t, func(t *testing.T, n *node, s *config.Service, ip, neighbour string) {
		holder := exec.Command("unshare", "--net", "sh", "-c", "echo; exec sleep 300")
		ready, err := holder.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, holder.Start())
		_, err = ready.Read(make([]byte, 1))
		require.NoError(t, err)
		pid := strconv.Itoa(holder.Process.Pid)
		there := "nsenter -n -t " + pid + " ip "
		defer func() { _, _ = holder.Process.Kill(), holder.Wait() }()
		sh(t, "ip link set peer netns "+pid+";"+there+"link set peer up;"+there+"addr add "+neighbour+"/24 dev peer;"+
			there+"neigh add "+ip+" dev peer lladdr 02:00:00:00:00:01 nud stale")
		awaitCarrier(t)
		link, err := net.InterfaceByName("eth0")
		require.NoError(t, err)
		n.started(s)
		await.Until(t, "it has learned", func() bool { return strings.Contains(sh(t, there+"neigh show "+ip), link.HardwareAddr.String()) })
	})
}

func TestAddressesInAnotherSubnetNeedAnInterfaceAndGoOneByOne(t *testing.T) {
	if !wired(t) {
		return
	}
	n := newNode(t)
	for device, want := range map[string]string{"": "no interface of this node is in its subnet", "eth9": `no interface "eth9"`} {
		_, err := n.group(service("s"+device, floating("10.88.0.5/24", device))).Probe(n.ctx)
		assert.ErrorContains(t, err, want)
	}
	sh(t, "echo 0 | tee /proc/sys/net/ipv4/conf/*/promote_secondaries")
	first, second := n.started(service("a", floating("10.88.0.5/24", "eth0"))), n.started(service("b", floating("10.88.0.6/24", "eth0")))
	require.NoError(t, first.Stop(context.Background()))
	n.expect(Running, second)
	assert.Contains(t, sh(t, "ip route get 10.88.0.9"), "dev eth0 src 10.88.0.6")
}

func TestCheckRefusesOnlyAnAddressThatHasNoInterface(t *testing.T) {
	if !wired(t) {
		return
	}
	n := newNode(t)
	n.started(service("renamed", floating("10.77.0.50/24", ""), floating("10.88.0.5/24", "eth0")))
	sh(t, "ip addr add 10.99.0.5/24 dev eth0; ip link set peer down")
	var got []string
	for _, p := range Check(n.ctx, service("s",
		floating("10.77.0.50/24", ""), floating("fd77::50/64", ""), floating("10.66.0.5/24", "eth0"),
		floating("10.88.0.6/24", ""), floating("10.99.0.5/24", ""), floating("fd88::5/64", ""), floating("10.77.0.51/24", "eth9"),
	)) {
		got = append(got, fmt.Sprint(p.Resource, " ", p.Warning, " ", p.Err))
	}
	const noSubnet = ": no interface of this node is in its subnet; correct the address, or name its interface"
	assert.Equal(t, []string{
		"3 false the address 10.88.0.6/24" + noSubnet,
		"4 false the address 10.99.0.5/24" + noSubnet,
		"5 false the address fd88::5/64" + noSubnet,
		`6 false the address 10.77.0.51/24: this node has no interface "eth9"`,
	}, got)
}
