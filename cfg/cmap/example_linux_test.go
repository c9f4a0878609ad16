package cmap_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func ExampleClient() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 2})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := cmap.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	token, err := cmap.Get[uint32](ctx, c, "runtime.config.totem.token")
	if err != nil {
		log.Panic(err)
	}
	nodes, err := c.Nodes(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s is missed after %d ms\n", nodes.Label(2), token)
	// Output: node2 is missed after 1000 ms
}
