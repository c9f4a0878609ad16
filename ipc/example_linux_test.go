package ipc_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A handle waits for the daemon for ever, unless it is told when to give up.
func ExampleConfig() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Down: []ipc.NodeID{1}})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	_, err = cmap.Open(ctx, &ipc.Config{
		SocketDir:   cluster.Node(1).IPC().SocketDir, // not needed on a real node
		GiveUpAfter: 20 * time.Millisecond,
	})
	fmt.Println("gave up:", errors.Is(err, ipc.ErrGaveUp))
	// Output: gave up: true
}

// An error names what was being done, and wraps the daemon's code.
func ExampleOpError() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := cmap.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	_, err = c.Get(ctx, "no.such.key")
	var op *ipc.OpError
	if errors.As(err, &op) {
		fmt.Println("service:", op.Service)
	}
	fmt.Println("missing:", errors.Is(err, ipc.CodeNotExist))
	// Output:
	// service: cmap
	// missing: true
}

// A raw connection asks what cpg's Client.LocalNode does.
func ExampleDial() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 2})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := ipc.Dial(ctx, "cpg", cluster.Node(2).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	const localGet = 4
	reply, err := c.Call(ctx, localGet, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("this is node", binary.NativeEndian.Uint32(reply.Body))

	// A Conn does not reconnect.
	if err := cluster.Node(2).Kill(); err != nil {
		log.Panic(err)
	}
	select {
	case <-c.Done():
	case <-ctx.Done():
	}
	fmt.Println("disconnected:", errors.Is(c.Err(), ipc.ErrDisconnected))
	// Output:
	// this is node 2
	// disconnected: true
}
