package votequorum_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func ExampleClient_Info() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()

	c, err := votequorum.Open(ctx, cluster.Node(1).IPC())
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	info, err := c.Info(ctx, 0)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%d of %d votes, %d needed\n", info.TotalVotes, info.HighestExpected, info.Quorum)
	fmt.Println("one half of a split is enough:", info.Flags.Has(votequorum.TwoNode))
	// Output:
	// 3 of 3 votes, 2 needed
	// one half of a split is enough: false
}
