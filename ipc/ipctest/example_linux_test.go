package ipctest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func ExampleStart() {
	var t *testing.T // the test's own

	c := ipctest.Start(t, &ipctest.Config{Nodes: 3})
	for _, n := range c.Nodes() {
		// The program under test finds its node's corosync by itself.
		if err := n.Command(t.Context(), "./mydaemon").Start(); err != nil {
			t.Fatal(err)
		}
	}

	if err := c.Partition([]ipc.NodeID{1, 2}, []ipc.NodeID{3}); err != nil {
		t.Fatal(err)
	}
	if err := c.WaitMembers(t.Context(), 1, 2); err != nil {
		t.Fatal(err)
	}
	// Nodes 1 and 2 have gone on without node 3.
}

func ExampleNew() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	c, err := ipctest.New(ctx, &ipctest.Config{
		Nodes:    2,
		Settings: map[string]string{"quorum.two_node": "1"},
	})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	out, err := c.Node(2).Command(ctx, "corosync-cmapctl", "-g", "runtime.votequorum.two_node").Output()
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s", out)
	// Output: runtime.votequorum.two_node (u8) = 1
}
