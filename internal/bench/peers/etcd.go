package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
)

// etcd is three servers on the loopback address, with their default settings. The
// callers share one connection and one session with the leader, which is the quickest way.
type etcd struct {
	dir     string
	urls    []string
	servers []*exec.Cmd
	leader  int
	client  *clientv3.Client
	session *concurrency.Session
}

func startEtcd(ctx context.Context, parent string) (_ *etcd, err error) {
	server, err := exec.CommandContext(ctx, "go", "tool", "-n", "server").Output()
	if err != nil {
		return nil, fmt.Errorf("build the etcd server that go.mod names: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	urls, err := freeURLs(6)
	if err != nil {
		return nil, err
	}
	clientURLs, peerURLs := urls[:3], urls[3:]
	e := &etcd{urls: clientURLs}
	if e.dir, err = os.MkdirTemp(parent, "etcd"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			e.close()
		}
	}()
	var members []string
	for i, url := range peerURLs {
		members = append(members, fmt.Sprintf("%d=%s", i, url))
	}
	for i := range members {
		name := fmt.Sprint(i)
		cmd := exec.Command(strings.TrimSpace(string(server)), "--name", name, "--data-dir", filepath.Join(e.dir, name), "--initial-cluster", strings.Join(members, ","),
			"--listen-client-urls", clientURLs[i], "--advertise-client-urls", clientURLs[i],
			"--listen-peer-urls", peerURLs[i], "--initial-advertise-peer-urls", peerURLs[i])
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		e.servers = append(e.servers, cmd)
	}
	if e.client, err = clientv3.New(clientv3.Config{Endpoints: clientURLs, Logger: zap.NewNop()}); err != nil {
		return nil, err
	}
	lease, err := e.client.Grant(ctx, 60) // This waits for a leader.
	if err != nil {
		return nil, fmt.Errorf("etcd has not started: %w", err)
	}
	if err := e.findLeader(ctx); err != nil {
		return nil, err
	}
	e.session, err = concurrency.NewSession(e.client, concurrency.WithLease(lease.ID))
	return e, err
}

// findLeader waits until all servers answer, and connects the client to their leader.
func (e *etcd) findLeader(ctx context.Context) error {
	for e.leader = -1; e.leader < 0; {
		for i, url := range e.urls {
			status, err := e.client.Status(ctx, url)
			if ctx.Err() != nil {
				return fmt.Errorf("etcd has no leader: %w", ctx.Err())
			}
			if err == nil && status.Leader == status.Header.MemberId {
				e.leader = i
			}
		}
	}
	e.client.SetEndpoints(e.urls[e.leader])
	return nil
}

func freeURLs(n int) (urls []string, _ error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		urls = append(urls, "http://"+l.Addr().String())
	}
	return urls, nil
}

func (e *etcd) lock(ctx context.Context, name string) error {
	m := concurrency.NewMutex(e.session, name)
	if err := m.Lock(ctx); err != nil {
		return err
	}
	return m.Unlock(ctx)
}

func (e *etcd) rate(ctx context.Context, callers int) (float64, error) {
	if err := e.findLeader(ctx); err != nil {
		return 0, err
	}
	return measure(ctx, func(ctx context.Context, name string) error {
		_, err := e.client.Put(ctx, name, string(command[len(name):]))
		return err
	}, callers)
}

func (e *etcd) failOver(ctx context.Context) (time.Duration, error) {
	if err := e.findLeader(ctx); err != nil {
		return 0, err
	}
	old := e.servers[e.leader]
	e.client.SetEndpoints(e.urls[(e.leader+1)%len(e.urls)])
	start := time.Now()
	if err := old.Process.Kill(); err != nil {
		return 0, err
	}
	// A request that has gone to the dead leader is lost, so each try is short.
	for err := errors.New("not tried"); err != nil && ctx.Err() == nil; {
		try, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		_, err = e.client.Put(try, "key", "value")
		cancel()
	}
	took := time.Since(start)
	_ = old.Wait() // It was killed.
	e.servers[e.leader] = exec.Command(old.Path, old.Args[1:]...)
	return took, errors.Join(e.servers[e.leader].Start(), ctx.Err())
}

func (e *etcd) close() {
	if e.client != nil {
		_ = e.client.Close()
	}
	for _, server := range e.servers {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	_ = os.RemoveAll(e.dir)
}
