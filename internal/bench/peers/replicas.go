package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

var command = make([]byte, 64)

// A system is three replicas, each a process that syncs to the disk.
type system interface {
	// rate returns the commands that callers at the leader complete in a second.
	rate(ctx context.Context, callers int) (float64, error)
	// failOver kills the leader, returns the time until the next commit, and starts it again.
	failOver(ctx context.Context) (time.Duration, error)
}

func compareReplicas(ctx context.Context) error {
	dir, err := os.MkdirTemp(*disk, "peers")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// The long token timeout keeps the ring whole while the others have the cores.
	cluster, err := ipctest.New(ctx, &ipctest.Config{Nodes: 3, Settings: map[string]string{"totem.token": "10000"}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	ours, err := startWorkers(ctx, kindReplica, dir, func(i int) []string { return []string{cluster.Nodes()[i].IPC().SocketDir} })
	if err != nil {
		return err
	}
	defer ours.close()
	urls, err := freeURLs(3)
	if err != nil {
		return err
	}
	hashicorp, err := startWorkers(ctx, kindHashicorp, dir, func(i int) []string { return append([]string{urls[i]}, urls...) })
	if err != nil {
		return err
	}
	defer hashicorp.close()
	servers, err := startEtcd(ctx, dir)
	if err != nil {
		return err
	}
	defer servers.close()
	return printReplicas(ctx, [3]system{ours, servers, hashicorp})
}

// A row is one kind of work. Its samples are rates, which some rows show as times.
type row struct {
	work    string
	rounds  int
	measure func(system) (float64, error)
	isTime  bool
}

func printReplicas(ctx context.Context, systems [3]system) error {
	rate := func(callers int) func(system) (float64, error) {
		return func(s system) (float64, error) { return s.rate(ctx, callers) }
	}
	fmt.Println("| Work | Ours | etcd | hashicorp/raft | Ours ÷ the better peer (quartiles) |\n|---|---|---|---|---|")
	for _, r := range []row{
		{"1,024 callers at the leader", *rounds, rate(1024), false},
		{"64 callers at the leader", *rounds, rate(64), false},
		{"one caller's latency", *rounds, rate(1), true},
		{"from `kill -9` of the leader to the next commit", *kills, func(s system) (float64, error) {
			took, err := s.failOver(ctx)
			return 1 / took.Seconds(), err
		}, true},
	} {
		var samples [len(systems)][]float64
		for range r.rounds {
			for i, s := range systems {
				sample, err := r.measure(s)
				if err != nil {
					return err
				}
				samples[i] = append(samples[i], sample)
			}
		}
		if r.rounds > 0 {
			r.print(samples)
		}
	}
	return nil
}

func (r row) print(samples [3][]float64) {
	ours, better := samples[0], samples[1]
	if quantile(samples[2], 0.5) > quantile(better, 0.5) {
		better = samples[2]
	}
	fmt.Printf("| %s |", r.work)
	for _, rates := range samples {
		if r.isTime {
			fmt.Printf(" %.2f ms |", 1000/quantile(rates, 0.5))
		} else {
			fmt.Printf(" %.0f/s |", quantile(rates, 0.5))
		}
	}
	if r.isTime {
		ours, better = better, ours
	}
	fmt.Printf(" %s |\n", ratio(ours, better))
}
