package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"

	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// showFailover runs a service with a floating address, and cuts off the node that has it.
func showFailover(ctx context.Context, mon *monitor, cluster *ipctest.Cluster) error {
	program, err := exec.LookPath("failover")
	if err != nil {
		mon.step("With failover in PATH, as under make demo, a service would now fail over.")
		return nil
	}
	mon.step("Each node runs: failover -name web -address 10.77.0.50/24 sleep infinity")
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	type event struct {
		Kind, Error string
		node        *ipctest.Node
	}
	events := make(chan event, 64)
	for _, node := range cluster.Nodes() {
		cmd := node.Command(ctx, program, "-json", "-name", "web", "-address", "10.77.0.50/24", "sleep", "infinity")
		out, err := cmd.StdoutPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		go func() {
			for lines := bufio.NewScanner(out); lines.Scan(); {
				if e := (event{node: node}); json.Unmarshal(lines.Bytes(), &e) == nil && (e.Kind == "started" || e.Kind == "stopped") {
					events <- e
				}
			}
			events <- event{"exited", fmt.Sprint(cmd.Wait()), node}
		}()
	}
	expect := func(kind string) (*ipctest.Node, error) {
		select {
		case e := <-events:
			if e.Kind != kind {
				return nil, fmt.Errorf("failover on %s has %s where the service should have %s: %s", e.node.Name(), e.Kind, kind, e.Error)
			}
			mon.mu.Lock()
			defer mon.mu.Unlock()
			mon.print(kind, e.node.Name(), "the service and its address")
			return e.node, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	active, err := expect("started")
	if err != nil {
		return err
	}
	mon.step(fmt.Sprintf("%s is cut off. It stops the service, and the others wait until its lease has run out.", active.Name()))
	if err := cluster.Partition([]ipc.NodeID{active.ID()}); err != nil {
		return err
	}
	if _, err := expect("stopped"); err != nil {
		return err
	}
	if _, err := expect("started"); err != nil {
		return err
	}
	mon.step("Done: the service has moved, and never ran twice.")
	return nil
}
