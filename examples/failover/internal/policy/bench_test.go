package policy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// startMany boots a cluster with many services. Some are with another, and some avoid one.
func startMany(tb testing.TB, c *cluster, services int) {
	text := ""
	for i := range services {
		switch text += fmt.Sprintf("[service.s%d]\n", i); i % 10 {
		case 1, 2:
			text += fmt.Sprintf("with = 's%d'\n", i-1)
		case 3:
			text += fmt.Sprintf("avoid = ['s%d']\n", i-1)
		}
	}
	require.NoError(tb, c.addFile(tb.TempDir(), "", text))
	c.do("boot; wait 20s")
	c.checkSettled()
}

func TestManyServicesAreSpreadEvenly(t *testing.T) {
	c := newCluster(t, 5)
	startMany(t, c, 50)
	for _, h := range c.hosts {
		require.InDelta(t, 10, len(h.running), 2, h.name)
	}
}

func BenchmarkServices(b *testing.B) {
	for _, services := range []int{50, 500} {
		c := newCluster(b, 5)
		startMany(b, c, services)
		d := c.daemons[0]
		b.Run(fmt.Sprint("Decide/", services), func(b *testing.B) {
			for b.Loop() {
				Decide(d.View())
			}
		})
		b.Run(fmt.Sprint("Step/", services), func(b *testing.B) {
			for b.Loop() {
				d.Step(c.now)
			}
		})
	}
}
