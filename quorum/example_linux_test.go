package quorum_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// A node that is cut off loses its quorum, and regains it with the others.
func ExampleWatcher_WhileQuorate() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	w, err := quorum.Watch(ctx, &quorum.Config{IPC: *cluster.Node(3).IPC()})
	if err != nil {
		log.Panic(err)
	}
	defer w.Close()
	quorate := w.WhileQuorate(ctx)

	if err := cluster.Partition([]ipc.NodeID{3}); err != nil {
		log.Panic(err)
	}
	<-quorate.Done()
	fmt.Println("too few votes:", errors.Is(context.Cause(quorate), quorum.ErrInquorate))

	if err := cluster.Heal(); err != nil {
		log.Panic(err)
	}
	if err := w.WaitQuorate(ctx); err != nil {
		log.Panic(err)
	}
	s := w.State()
	fmt.Println(s.Status, "with", s.Members, "after", s.Joined, "joined")
	// Output:
	// too few votes: true
	// quorate with [1 2 3] after [1 2] joined
}
