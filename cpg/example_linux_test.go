package cpg_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A member sees another come, speak and go, in that order.
func ExampleJoin() {
	ctx := context.Background()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 2})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	// On a real node the configuration can be nil.
	reader, err := cpg.Join(ctx, "news", &cpg.Config{IPC: *cluster.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer reader.Close()

	writer, err := cpg.Join(ctx, "news", &cpg.Config{IPC: *cluster.Node(2).IPC(), SendOnly: true})
	if err != nil {
		log.Panic(err)
	}
	defer writer.Close()
	if _, err := writer.SendBatch(ctx, [][]byte{[]byte("hello"), []byte("goodbye")}); err != nil {
		log.Panic(err)
	}
	if err := writer.Leave(ctx); err != nil { // nil means that both were delivered back
		log.Panic(err)
	}

	var e cpg.Event
	for len(e.Left) == 0 {
		if err := reader.NextInto(ctx, &e); err != nil {
			log.Panic(err)
		}
		switch e.Kind {
		case cpg.Message:
			fmt.Printf("node %d says %s\n", e.From.Node, e.Data)
		case cpg.MembersChanged:
			for _, c := range append(e.Joined, e.Left...) {
				fmt.Printf("node %d: %v\n", c.Node, c.Reason)
			}
		}
	}
	// Output:
	// node 1: join
	// node 2: join
	// node 2 says hello
	// node 2 says goodbye
	// node 2: leave
}

// The loop lasts through a crash of the daemon. What was begun before the crash
// cannot send after it.
func ExampleGroup_Events() {
	ctx := context.Background()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	g, err := cpg.Join(ctx, "locks", &cpg.Config{IPC: *cluster.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()
	first := g.Session()

	if err := cluster.Node(1).Restart(); err != nil {
		log.Panic(err)
	}
	for e, err := range g.Events(ctx) {
		if err != nil {
			log.Panic(err)
		}
		if e.Kind == cpg.Connected || e.Kind == cpg.Disconnected {
			fmt.Println("epoch", e.Epoch, e.Kind)
		}
		if e.Kind == cpg.Connected && e.Session != first {
			break
		}
	}
	fmt.Println("the old session is refused:", errors.Is(first.Send(ctx, []byte("lock a")), ipc.ErrNotSent))
	fmt.Println("the group sends:", g.SendConfirmed(ctx, []byte("lock b")) == nil)
	// Output:
	// epoch 1 connected
	// epoch 1 disconnected
	// epoch 2 connected
	// the old session is refused: true
	// the group sends: true
}

// Corosync can drop a message without a word. Flush tells which.
func ExampleGroup_Flush() {
	ctx := context.Background()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	g, err := cpg.Join(ctx, "jobs", &cpg.Config{IPC: *cluster.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()

	if err := cluster.Node(1).DropMessages(1); err != nil {
		log.Panic(err)
	}
	for _, job := range []string{"first", "second"} {
		if err := g.Send(ctx, []byte(job)); err != nil {
			log.Panic(err)
		}
	}
	var losses *cpg.LossError
	if errors.As(g.Flush(ctx), &losses) {
		fmt.Printf("no member has %q\n", losses.Lost)
	}
	// Output: no member has ["first"]
}

// A client lists the groups without being in one. Pacemaker's names end in a NUL.
func ExampleClient_Groups() {
	ctx := context.Background()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 2})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	g, err := cpg.Join(ctx, "crmd\x00", &cpg.Config{IPC: *cluster.Node(2).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()

	c, err := cpg.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	groups, err := c.Groups(ctx)
	if err != nil {
		log.Panic(err)
	}
	for _, group := range groups {
		for _, m := range group.Members {
			fmt.Printf("%q has a member on node %d\n", group.Name, m.Node)
		}
	}
	// Output: "crmd\x00" has a member on node 2
}

// A program with a select loop of its own needs no goroutine for the group. The
// group joins again only once the loop has dealt with Disconnected, so a request
// that was meant for the old epoch cannot slip into the new one.
func ExampleGroup_Ready() {
	ctx := context.Background()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()
	g, err := cpg.Join(ctx, "jobs", &cpg.Config{IPC: *cluster.Node(1).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer g.Close()
	requests := make(chan string, 1)
	requests <- "back up the database"

	var e cpg.Event
	for e.Kind != cpg.Message {
		select {
		case request := <-requests:
			if err := g.Send(ctx, []byte(request)); err != nil {
				log.Print(err)
			}
		case <-g.Ready():
			ok, err := g.TryNext(&e)
			if err != nil {
				log.Panic(err)
			}
			if ok {
				fmt.Println(e.Kind)
			}
		}
	}
	fmt.Printf("%s\n", e.Data)
	// Output:
	// connected
	// members
	// ring
	// message
	// back up the database
}
