package lock_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// lead waits to be elected, and runs serve, which must return when its context ends.
func lead(ctx context.Context, cfg *lock.Config, addr string, serve func(context.Context)) error {
	s, err := lock.Join(ctx, "web", cfg)
	if err != nil {
		return err
	}
	defer func() { // Unlike Close, Leave tells the others that no fence is needed.
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = s.Leave(ctx)
	}()
	h, err := s.Campaign(ctx, "leader", []byte(addr))
	if err != nil {
		return err
	}
	leading, stop := context.WithCancel(h.Context()) // It ends if this node loses quorum,
	defer context.AfterFunc(ctx, stop)()             // or when the program is to end.
	serve(leading)
	return context.Cause(leading)
}

// Two nodes stand for election. The second takes over when the first crashes.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	elected := make(chan string)
	stand := func(n *ipctest.Node) {
		_ = lead(ctx, &lock.Config{IPC: *n.IPC()}, n.Name(), func(leading context.Context) {
			elected <- n.Name()
			<-leading.Done()
		})
	}
	go stand(c.Node(1))
	fmt.Println(<-elected, "leads")
	go stand(c.Node(2))
	if err := c.Node(1).Kill(); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-elected, "leads")
	// Output:
	// node1 leads
	// node2 leads
}
