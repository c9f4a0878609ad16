package qdevice_test

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/qdevice"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

var defaultTimeouts = flag.Bool("default-timeouts", false, "leave the device's timeouts as in production, to measure them")

// Node 1 is the one to be cut off, because it would win a tie.
func TestTheMemberThatStillReachesQnetdKeepsQuorum(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"quorum.device.timeout": "5000", "quorum.device.sync_timeout": "15000"}
	if *defaultTimeouts {
		settings = nil
	}
	c, ctx := qdevice.Start(t, settings), await.Context(t)

	var verdicts []func() (quorum.Status, error)
	var watchers []*quorum.Watcher
	for id := ipc.NodeID(1); id <= 2; id++ {
		cfg := &quorum.Config{IPC: *c.Node(id).IPC()}
		cfg.IPC.StallTimeout = -1
		w, err := quorum.Watch(ctx, cfg)
		require.NoError(t, err)
		defer w.Close()
		require.NoError(t, w.WaitQuorate(ctx))
		watchers = append(watchers, w)
	}
	require.NoError(t, c.Isolate(1))
	cut := time.Now()
	for i, w := range watchers {
		verdicts = append(verdicts, await.Go(func() (quorum.Status, error) {
			for {
				s, err := w.Next(ctx)
				t.Logf("node %d is %v with %v after %v", i+1, s.Status, s.Members, time.Since(cut).Round(100*time.Millisecond))
				if err != nil || len(s.Members) == 1 {
					return s.Status, err
				}
			}
		}))
	}
	isolated, err1 := verdicts[0]()
	survivor, err2 := verdicts[1]()
	require.NoError(t, err1)
	require.NoError(t, err2)
	require.Equal(t, quorum.Inquorate, isolated)
	require.Equal(t, quorum.Quorate, survivor)
}
