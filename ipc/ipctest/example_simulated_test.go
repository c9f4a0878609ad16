//go:build linux

package ipctest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

func TestMinorityStopsWorking(t *testing.T) {
	for name, simulated := range map[string]bool{"simulated": true, "real": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := ipctest.Start(t, &ipctest.Config{Nodes: 3, Simulated: simulated})

			// Your daemon goes here. All it needs is its node's ipc.Config.
			w, err := quorum.Watch(t.Context(), &quorum.Config{IPC: *c.Node(3).IPC()})
			if err != nil {
				t.Fatal(err)
			}
			defer w.Close()
			if err := w.WaitQuorate(t.Context()); err != nil {
				t.Fatal(err)
			}
			working := w.WhileQuorate(t.Context())

			if err := c.Partition([]ipc.NodeID{1, 2}, []ipc.NodeID{3}); err != nil {
				t.Fatal(err)
			}
			<-working.Done()

			if err := c.Heal(); err != nil {
				t.Fatal(err)
			}
			if err := w.WaitQuorate(t.Context()); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func ExampleNode_DropMessages() {
	ctx := context.Background()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()
	g, err := cpg.Join(ctx, "locks", &cpg.Config{IPC: *c.Node(1).IPC()})
	if err != nil {
		log.Print(err)
		return
	}
	defer g.Close()

	if err := c.Node(1).DropMessages(1); err != nil {
		log.Print(err)
		return
	}
	err = g.SendConfirmed(ctx, []byte("lock a"))
	fmt.Println("safe to send again:", errors.Is(err, ipc.ErrNotSent))
	fmt.Println("second try:", g.SendConfirmed(ctx, []byte("lock a")))
	// Output:
	// safe to send again: true
	// second try: <nil>
}

func ExampleVersion() {
	ctx := context.Background()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Version: ipctest.Corosync30})
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()

	_, err = cfg.Watch(ctx, &cfg.Config{IPC: *c.Node(1).IPC()})
	fmt.Println(err)
	// Output: cfg watch: unsupported operation: answering shutdown questions needs corosync 3.1.1 or later
}
