package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// A library's replica runs in a worker, which is this program again. It takes requests
// on its input, and answers each with a number.
const (
	workerCommand = "worker"

	kindReplica   = "replica"
	kindHashicorp = "hashicorp"

	askLeads  = "leads"  // 1 if it is the leader, and else 0
	askRate   = "rate"   // the rate of that many callers
	askCommit = "commit" // 1 once it has committed a command, or 0 once it knows that only another can
)

// A library is a replica in this process.
type library interface {
	leads(ctx context.Context) (bool, error)
	apply(ctx context.Context) error
	commit(ctx context.Context) (bool, error)
}

func runWorker(ctx context.Context, kind, dir string, args []string) error {
	open := openHashicorp
	if kind == kindReplica {
		open = openReplica
	}
	l, err := open(ctx, dir, args)
	for err == nil {
		var (
			request string
			callers int
			answer  float64
			yes     bool
		)
		if _, err := fmt.Scanln(&request, &callers); err != nil {
			return nil // The benchmark has ended.
		}
		switch request {
		case askLeads:
			yes, err = l.leads(ctx)
		case askCommit:
			yes, err = l.commit(ctx)
		case askRate:
			answer, err = measure(ctx, func(ctx context.Context, _ string) error { return l.apply(ctx) }, callers)
		}
		if yes {
			answer = 1
		}
		if err == nil {
			fmt.Println(answer)
		}
	}
	return err
}

type worker struct {
	cmd *exec.Cmd
	in  io.Writer
	out io.Reader
}

func startWorker(ctx context.Context, args []string) (w worker, err error) {
	self, err := os.Executable()
	if err != nil {
		return w, err
	}
	w.cmd = exec.CommandContext(ctx, self, args...)
	w.cmd.Stderr = os.Stderr
	if w.in, err = w.cmd.StdinPipe(); err != nil {
		return w, err
	}
	if w.out, err = w.cmd.StdoutPipe(); err != nil {
		return w, err
	}
	return w, w.cmd.Start()
}

func (w worker) ask(request string, callers int) (answer float64, err error) {
	if _, err = fmt.Fprintln(w.in, request, callers); err == nil {
		_, err = fmt.Fscanln(w.out, &answer)
	}
	return answer, err
}

type workers []worker

func startWorkers(ctx context.Context, kind, dir string, args func(i int) []string) (all workers, _ error) {
	for i := range 3 {
		w, err := startWorker(ctx, append([]string{"-time", duration.String(), workerCommand, kind, filepath.Join(dir, fmt.Sprint(kind, i))}, args(i)...))
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, w)
	}
	return all, nil
}

// leader waits until all workers know a leader.
func (all workers) leader() (leader int, _ error) {
	for leader = -1; leader < 0; {
		for i, w := range all {
			leads, err := w.ask(askLeads, 0)
			if err != nil {
				return 0, err
			}
			if leads == 1 {
				leader = i
			}
		}
	}
	return leader, nil
}

func (all workers) rate(_ context.Context, callers int) (float64, error) {
	leader, err := all.leader()
	if err != nil {
		return 0, err
	}
	return all[leader].ask(askRate, callers)
}

func (all workers) failOver(ctx context.Context) (took time.Duration, _ error) {
	leader, err := all.leader()
	if err != nil {
		return 0, err
	}
	old, start := all[leader].cmd, time.Now()
	if err := old.Process.Kill(); err != nil {
		return 0, err
	}
	for i := 1; took == 0; i++ {
		if next := (leader + i) % len(all); next != leader {
			committed, err := all[next].ask(askCommit, 0)
			if err != nil {
				return 0, err
			}
			if committed == 1 {
				took = time.Since(start)
			}
		}
	}
	_ = old.Wait() // It was killed.
	all[leader], err = startWorker(ctx, old.Args[1:])
	return took, errors.Join(err, ctx.Err())
}

func (all workers) close() {
	for _, w := range all {
		if w.cmd.Process != nil {
			_, _ = w.cmd.Process.Kill(), w.cmd.Wait()
		}
	}
}
