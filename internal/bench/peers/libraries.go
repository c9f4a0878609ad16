package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/ipc"
)

// A counter is the state machine of both libraries.
type counter struct{ count uint64 }

func (c *counter) Apply([]byte) []byte {
	c.count++
	return nil
}

func (c *counter) Snapshot() (io.WriterTo, error) {
	return bytes.NewReader(binary.LittleEndian.AppendUint64(nil, c.count)), nil
}

func (c *counter) Restore(r io.Reader) error { return binary.Read(r, binary.LittleEndian, &c.count) }

type ourReplica struct{ *replica.Replica }

func openReplica(ctx context.Context, dir string, socketDir []string) (library, error) {
	r, err := replica.Open(ctx, "bench", new(counter), &replica.Config{IPC: ipc.Config{SocketDir: socketDir[0]}, Dir: dir})
	return ourReplica{r}, err
}

func (r ourReplica) leads(ctx context.Context) (bool, error) {
	err := r.Barrier(ctx)
	status := r.Status()
	return status.Leader == status.Node, err
}

func (r ourReplica) apply(ctx context.Context) error {
	_, err := r.Apply(ctx, command)
	return err
}

func (r ourReplica) commit(ctx context.Context) (bool, error) { return true, r.apply(ctx) }

// hashicorp has the default timers, and the largest batches that it allows.
type hashicorp struct{ *raft.Raft }

// openHashicorp takes its own URL, and then those of all three.
func openHashicorp(_ context.Context, dir string, urls []string) (library, error) {
	address := func(url string) string { return strings.TrimPrefix(url, "http://") }
	cfg := raft.DefaultConfig()
	cfg.LocalID, cfg.Logger = raft.ServerID(urls[0]), hclog.NewNullLogger()
	cfg.BatchApplyCh, cfg.MaxAppendEntries = true, 1024
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	log, err := wal.Open(dir, wal.WithLogger(cfg.Logger))
	if err != nil {
		return nil, err
	}
	cached, err := raft.NewLogCache(8192, log)
	if err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransport(address(urls[0]), nil, 3, 10*time.Second, io.Discard)
	if err != nil {
		return nil, err
	}
	r, err := raft.NewRaft(cfg, new(fsm), cached, log, snapshots, transport)
	if err != nil {
		return nil, err
	}
	var servers []raft.Server
	for _, url := range urls[1:] {
		servers = append(servers, raft.Server{ID: raft.ServerID(url), Address: raft.ServerAddress(address(url))})
	}
	if err := r.BootstrapCluster(raft.Configuration{Servers: servers}).Error(); !errors.Is(err, raft.ErrCantBootstrap) {
		return hashicorp{r}, err
	}
	return hashicorp{r}, nil
}

func (h hashicorp) leads(ctx context.Context) (bool, error) {
	for ctx.Err() == nil && (h.Leader() == "" || h.CommitIndex() == 0) {
		time.Sleep(time.Millisecond)
	}
	return h.State() == raft.Leader, ctx.Err()
}

func (h hashicorp) apply(context.Context) error { return h.Apply(command, 0).Error() }

func (h hashicorp) commit(ctx context.Context) (bool, error) {
	if h.State() == raft.Leader {
		return h.apply(ctx) == nil, nil
	}
	time.Sleep(time.Millisecond)
	return false, ctx.Err()
}

type fsm struct{ counter }

func (f *fsm) Apply(l *raft.Log) any               { return f.counter.Apply(l.Data) }
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) { return fsmSnapshot(f.count), nil }
func (f *fsm) Restore(r io.ReadCloser) error       { return errors.Join(f.counter.Restore(r), r.Close()) }

type fsmSnapshot uint64

func (s fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	return errors.Join(binary.Write(sink, binary.LittleEndian, s), sink.Close())
}

func (fsmSnapshot) Release() {}
