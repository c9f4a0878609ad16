//go:build upgrade

package upgrade

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestFailoverSubcommandsBesideRelease(t *testing.T) {
	r := newRollout(t, buildRelease(t), buildFrom(t, moduleRoot), true)
	ask := func(args ...string) string {
		p := start(t, r.cluster.Nodes()[2], r.today.path("failover"), append(args, "-name", "web", "-json")...)
		p.wait()
		return p.output()
	}
	awaitAnswer := func(text string) {
		await.Until(t, "the status has "+text, func() bool { return strings.Contains(ask("status"), text) })
	}
	join := func(i int, b build) {
		args := append(r.flags(), "-name", "web", "-delay", "0", "sh", "-c", "while :; do "+r.writeCommand(i)+"; sleep 0.01; done")
		r.daemons[i] = startDaemon(t, r.cluster.Nodes()[i], b.path("failover"), args...)
	}

	join(0, r.release)
	r.daemons[0].awaitOutput(`"started"`)
	require.Contains(t, ask("status"), "is of an earlier release, which does not answer")
	join(1, r.today)
	awaitAnswer(`"standby":[2]`)
	join(2, r.today)
	awaitAnswer(`"standby":[2,3]`)
	require.Contains(t, ask("status"), `"state":"running","node":1,`)
	require.Contains(t, ask("move", "-to", "node2"), "node1 is of an earlier release, and cannot give way")

	r.daemons[0].stop()
	join(0, r.release)
	awaitAnswer(`"standby":[3,1]`)
	require.Contains(t, ask("move", "-to", "node1"), `"state":"running","node":1,`)
	r.daemons[0].awaitOutput(`"started"`)
	require.NotEmpty(t, r.writes())
	require.Empty(t, readFile(t, r.path("fenced")))
}
