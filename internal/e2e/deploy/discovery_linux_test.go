package deploy_test

import (
	"testing"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestTheDaemonIsFoundWithoutConfiguration(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"shm", "socket"} {
		t.Run("abstract names and "+name, func(t *testing.T) {
			t.Parallel()
			n := oneNode(t, ipctest.Config{AbstractSockets: true, Settings: transport(name)})
			shell(t, n, "test ! -e /run/cpg && test ! -S /tmp/cpg && grep -q @cpg /proc/net/unix")

			c := on(n).subscribe(t)
			c.next("connected")
			c.receivesFrom(on(n))
			c.survivesCrash(n)
		})
	}
}
