// Demo starts a private three-node corosync cluster, and shows a group that
// exchanges messages, loses a daemon to kill -9, and recovers. Then a service fails over.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func main() {
	cli.Command{
		Name:  "demo",
		About: "Starts a private three-node cluster, and shows messages, a kill -9 of a daemon, the recovery, and a service that fails over.",
		Run:   run,
	}.Main(os.Args[1:])
}

func run(ctx context.Context, env *cli.Env, args []string) error {
	switch {
	case len(args) > 0:
		return cli.BadUsage("demo takes no arguments")
	case env.IPC.SocketDir != "":
		env.Log.Warn("-socket-dir is ignored: the demo runs a cluster of its own")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	mon := &monitor{json: env.JSON, start: time.Now(), changed: make(chan struct{}, 1)}

	mon.step("Starting three corosync daemons in private namespaces.")
	cluster, err := ipctest.New(ctx, &ipctest.Config{Nodes: 3})
	if err != nil {
		return err
	}
	defer cluster.Close()

	mon.step("A Go member joins the group \"demo\" on each node.")
	var readers sync.WaitGroup
	defer readers.Wait()
	for _, node := range cluster.Nodes() {
		cfg := &cpg.Config{IPC: *node.IPC()}
		// The demo tells of the crash in its own words.
		cfg.IPC.Logger, cfg.IPC.GiveUpAfter = slog.New(slog.DiscardHandler), env.IPC.GiveUpAfter
		g, err := cpg.Join(ctx, "demo", cfg)
		if err != nil {
			return err
		}
		defer g.Close()
		m := mon.add(node.Name(), g)
		readers.Go(func() { mon.follow(ctx, m) })
	}
	if err := runScenario(ctx, mon, cluster.Node(3)); err != nil {
		return err
	}
	return showFailover(ctx, mon, cluster)
}

func runScenario(ctx context.Context, mon *monitor, victim *ipctest.Node) error {
	all, survivors := mon.members, mon.members[:2]
	if err := mon.awaitGroup(ctx, all); err != nil {
		return err
	}
	mon.step("All send at once, and all see the same order.")
	if err := mon.exchange(ctx, all, "hello"); err != nil {
		return err
	}

	mon.step(fmt.Sprintf("kill -9 of the daemon on %s. Its member is told at once; the others, after the token timeout.", victim.Name()))
	if err := victim.Kill(); err != nil {
		return err
	}
	if err := mon.awaitGroup(ctx, survivors); err != nil {
		return err
	}
	if err := mon.exchange(ctx, survivors, "still here"); err != nil {
		return err
	}

	mon.step("The daemon is started again. Its member rejoins, first alone, and then the rings merge.")
	if err := victim.Restart(); err != nil {
		return err
	}
	if err := mon.awaitGroup(ctx, all); err != nil {
		return err
	}
	if err := mon.exchange(ctx, all, "together again"); err != nil {
		return err
	}
	mon.step("The members saw each round of messages in the same order.")
	mon.stopPrinting()
	return nil
}
