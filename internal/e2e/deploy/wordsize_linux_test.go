package deploy_test

import (
	"bytes"
	"context"
	"debug/elf"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestA32BitClientTalksToA64BitDaemon(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("needs amd64, which runs 386 programs")
	}
	t.Parallel()
	require.NoError(t, build("386"))
	program, err := elf.Open(filepath.Join(bin, "386", "subscribe"))
	require.NoError(t, err)
	defer program.Close()
	require.Equal(t, elf.ELFCLASS32, program.Class)

	for _, name := range []string{"shm", "socket"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := oneNode(t, ipctest.Config{Settings: transport(name)})
			on386 := launcher(func(ctx context.Context, name string, args ...string) *exec.Cmd {
				return n.Command(ctx, filepath.Join(bin, "386", name), args...)
			})
			c := on386.subscribe(t)
			c.next("connected")
			peer := cpeer.Start(t, n, group)

			// The long ones wrap the rings, and the last two are fragmented.
			for seed, size := range []int{0, 1, 1001, 200_000, 1_047_552, 1_047_553, 2_500_001} {
				data := cpeer.Payload(size, uint32(seed))
				on386.publish(t, data)
				senders := 1
				if name == "shm" || size <= 200_000 { // libcpg's longer ones need a raised wmem_max
					require.NoError(t, peer.Send(await.Context(t), size, uint32(seed)))
					senders++
				}
				for range senders {
					got, err := peer.NextMessage(await.Context(t))
					require.NoError(t, err)
					assert.Equal(t, cpeer.MessageRecord(got.From, data), got)
					assert.True(t, bytes.Equal(data, c.next("message").Data), "%d bytes", size)
				}
			}
			peer.Kill()
			c.survivesCrash(n)
		})
	}
}
