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
func lead(ctx context.Context, cfg *lock.Config, serve func(context.Context) error) error {
	s, err := lock.Join(ctx, "web", cfg)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Do(ctx, "leader", lock.Exclusive, func(ctx context.Context, _ *lock.Held) error {
		return serve(ctx)
	})
}

// Two nodes stand for election. The second takes over when the first crashes.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3, Settings: map[string]string{"totem.token_coefficient": "0"}})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	elected := make(chan string)
	stand := func(n *ipctest.Node) {
		_ = lead(ctx, &lock.Config{IPC: *n.IPC()}, func(leading context.Context) error {
			elected <- n.Name()
			<-leading.Done()
			return nil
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
