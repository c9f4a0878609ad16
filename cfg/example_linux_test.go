package cfg_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func ExampleClient_NodeStatus() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 2, Links: 2})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := cfg.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	if err := cluster.Cut(1, 2, 1); err != nil {
		log.Panic(err)
	}
	status, err := c.NodeStatus(ctx, 2)
	if err != nil {
		log.Panic(err)
	}
	for _, link := range status.Links {
		fmt.Printf("link %d to %v is connected: %t\n", link.Number, link.Remote, link.Connected)
	}
	// Output:
	// link 0 to 10.77.0.2 is connected: true
	// link 1 to 10.77.1.2 is connected: false
}

func ExampleClient_Version() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := cfg.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	v, err := c.Version(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("corosync", v)
	fmt.Println("has node status:", v.AtLeast(3, 1, 1))
	// Output:
	// corosync 3.1.7 to 3.1.9
	// has node status: true
}
