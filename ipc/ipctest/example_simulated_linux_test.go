package ipctest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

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
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()

			// Your daemon goes here. All it needs is its node's ipc.Config.
			w, err := quorum.Watch(ctx, &quorum.Config{IPC: *c.Node(3).IPC()})
			if err != nil {
				t.Fatal(err)
			}
			defer w.Close()
			if err := w.WaitQuorate(ctx); err != nil {
				t.Fatal(err)
			}
			working := w.WhileQuorate(ctx)

			if err := c.Partition([]ipc.NodeID{1, 2}, []ipc.NodeID{3}); err != nil {
				t.Fatal(err)
			}
			<-working.Done()
			if ctx.Err() != nil {
				t.Fatal("the minority has kept its quorum")
			}

			if err := c.Heal(); err != nil {
				t.Fatal(err)
			}
			if err := w.WaitQuorate(ctx); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// Each side of a partition sees the other's members go.
func ExampleCluster_Partition() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	var groups []*cpg.Group
	for _, n := range c.Nodes() {
		g, err := cpg.Join(ctx, "locks", &cpg.Config{IPC: *n.IPC()})
		if err != nil {
			log.Panic(err)
		}
		defer g.Close()
		groups = append(groups, g)
	}

	if err := c.Partition([]ipc.NodeID{1, 2}, []ipc.NodeID{3}); err != nil {
		log.Panic(err)
	}
	for _, g := range groups {
		var e cpg.Event
		for len(e.Left) == 0 {
			if e, err = g.Next(ctx); err != nil {
				log.Panic(err)
			}
		}
		fmt.Printf("node %d has lost %d, by %v\n", g.Self().Node, len(e.Left), e.Left[0].Reason)
	}
	// Output:
	// node 1 has lost 1, by nodedown
	// node 2 has lost 1, by nodedown
	// node 3 has lost 2, by nodedown
}

// The majority has gone on without node 3, which still believes in its quorum. Only
// fencing makes it safe to take over from it.
func ExampleCluster_PartitionUnnoticed() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	show := func(id ipc.NodeID) {
		client, err := quorum.Open(ctx, c.Node(id).IPC())
		if err != nil {
			log.Panic(err)
		}
		defer client.Close()
		s, err := client.State(ctx)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("node", id, "is", s.Status, "with", s.Members)
	}

	if err := c.PartitionUnnoticed([]ipc.NodeID{1, 2}, []ipc.NodeID{3}); err != nil {
		log.Panic(err)
	}
	if err := c.Notice(1); err != nil {
		log.Panic(err)
	}
	show(1)
	show(3)

	if err := c.Notice(3); err != nil {
		log.Panic(err)
	}
	show(3)
	// Output:
	// node 1 is quorate with [1 2]
	// node 3 is quorate with [1 2 3]
	// node 3 is inquorate with [3]
}

// The clients of a frozen daemon notice after their StallTimeout, so a test
// shortens that.
func ExampleNode_Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	config := &quorum.Config{IPC: *c.Node(1).IPC()}
	config.IPC.StallTimeout = 200 * time.Millisecond
	w, err := quorum.Watch(ctx, config)
	if err != nil {
		log.Panic(err)
	}
	defer w.Close()
	if err := w.WaitQuorate(ctx); err != nil {
		log.Panic(err)
	}
	working := w.WhileQuorate(ctx)

	if err := c.Node(1).Stop(); err != nil {
		log.Panic(err)
	}
	<-working.Done()
	fmt.Println("stalled:", errors.Is(context.Cause(working), ipc.ErrStalled))

	if err := c.Node(1).Continue(); err != nil {
		log.Panic(err)
	}
	fmt.Println("quorate again:", w.WaitQuorate(ctx) == nil)
	// Output:
	// stalled: true
	// quorate again: true
}

func ExampleNode_DropMessages() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	g, err := cpg.Join(ctx, "locks", &cpg.Config{IPC: *c.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()

	if err := c.Node(1).DropMessages(1); err != nil {
		log.Panic(err)
	}
	err = g.SendConfirmed(ctx, []byte("lock a"))
	fmt.Println("safe to send again:", errors.Is(err, ipc.ErrNotSent))
	fmt.Println("second try:", g.SendConfirmed(ctx, []byte("lock a")))
	// Output:
	// safe to send again: true
	// second try: <nil>
}

func ExampleVersion() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Version: ipctest.Corosync30})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	_, err = cfg.Watch(ctx, &cfg.Config{IPC: *c.Node(1).IPC()})
	fmt.Println("on", ipctest.Corosync30)
	fmt.Println(err)
	// Output:
	// on 3.0
	// cfg watch: unsupported operation: answering shutdown questions needs corosync 3.1.1 or later
}
