package replica

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/statedir"
	"github.com/go-corosync/corosync/ipc"
)

// groupPrefix lets a program use one name for its replica, its locks and its views.
const groupPrefix = "replica/"

const (
	// MaxNameBytes is the length of the longest name.
	MaxNameBytes = cpg.MaxNameBytes - len(groupPrefix)
	// MaxCommandBytes is the length of the longest command.
	MaxCommandBytes = 1 << 20
)

// A Machine is the state that is replicated. It must be empty when it is given to
// [Open], and the same commands must lead to the same state and results on every node,
// in every release of the program. Replicas compare the results, and the odd one ends with
// [ErrDiverged]. For an ordinary value, [OpenState] spares you writing a Machine.
//
// Its methods are called from one goroutine at a time, and must not wait for a call of
// the Replica. The program's own reads of the state need a lock that they share.
// A panic in one of them is not recovered.
type Machine interface {
	// Apply carries out a committed command, which it may keep. It cannot fail: a
	// command that is refused has a result that says so. Results should be small,
	// since every replica keeps the latest ones, also in its snapshots.
	Apply(command []byte) (result []byte)

	// Snapshot returns the state of this moment. It should be quick, since commands wait
	// for it. WriteTo is called once, on another goroutine, while they go on.
	Snapshot() (io.WriterTo, error)

	// Restore replaces the whole state with what a snapshot has written, on any node.
	// The reader fails when the replica is closed, as does the writer of WriteTo.
	Restore(io.Reader) error
}

// Config configures a [Replica]. Only Dir is required.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it. Its Logger is also
	// told of missing voters, a lost majority, and the replica's end.
	IPC ipc.Config

	// Dir is a directory on a local disk, for this replica alone. It is made if it is
	// missing, and is locked while the replica is open.
	Dir string

	// Voters are the nodes that a new cluster begins with, by default all in corosync's
	// node list. They must be the same on all of them, and count only while Dir is empty.
	// If they are fewer than corosync's nodes, the first start needs [Replica.Bootstrap].
	Voters []ipc.NodeID
}

// Open starts this node's replica of the state that has a name. It waits for a daemon
// that is not up yet, but not for other replicas. The context bounds only Open itself.
//
// Open restores the last snapshot, and the commands since then follow in the background.
// The first start of a cluster needs a replica on every voter, and later ones a majority.
// A replica whose directory is empty fetches the state, and then takes its node's vote.
//
// The error wraps [ErrDamaged] or [ErrForeign] for a directory that cannot be used, and
// [io/fs.ErrExist] for one that another replica has open.
func Open(ctx context.Context, name string, m Machine, cfg *Config) (*Replica, error) {
	if err := validate(name, m, cfg); err != nil {
		return nil, opError("open", fmt.Errorf("%w: %w", ipc.ErrInvalid, err))
	}
	if err := statedir.Make(cfg.Dir); err != nil {
		return nil, opError("open", err)
	}
	fs, err := store.Lock(cfg.Dir)
	if err != nil {
		return nil, opError("open", err)
	}
	settings := testhook.Settings{FS: fs, Limits: core.DefaultLimits()}
	testhook.Adjust(ctx, &settings)
	r := newReplica(store.New(settings.FS))
	if err := r.open(ctx, name, m, cfg, settings.Limits); err != nil {
		r.release()
		return nil, opError("open", err)
	}
	r.start(cfg.IPC.Logger)
	return r, nil
}

func validate(name string, m Machine, cfg *Config) error {
	switch {
	case name == "" || len(name) > MaxNameBytes:
		return fmt.Errorf("the name has %d bytes, and must have 1 to %d", len(name), MaxNameBytes)
	case m == nil:
		return errors.New("the Machine is nil")
	case cfg == nil || cfg.Dir == "":
		return errors.New("a replica needs a directory in Config.Dir")
	case slices.Contains(cfg.Voters, 0):
		return errors.New("no node has the id 0, which is in Config.Voters")
	}
	return nil
}

func (r *Replica) open(ctx context.Context, name string, m Machine, cfg *Config, limits core.Limits) error {
	content, err := r.dir.Load()
	if err != nil {
		return err
	}
	voters, allNodes := slices.Clone(cfg.Voters), false
	if content.Head == nil || !content.Head.Active {
		if voters, allNodes, err = firstVoters(ctx, cfg); err != nil {
			return err
		}
	}
	slices.Sort(voters)
	if r.group, err = cpg.Join(ctx, groupPrefix+name, &cpg.Config{IPC: cfg.IPC}); err != nil {
		return err
	}
	r.core, content, err = core.New(core.Config{
		Name: name, Node: r.group.Self().Node, Voters: slices.Compact(voters), AllNodes: allNodes, Limits: limits, Random: newRandom(),
	}, content)
	if err != nil {
		return fmt.Errorf("%s: %w", r.dir.Path(), err)
	}
	r.applier = apply.New(m, r.dir, r.core.Session())
	if snapshot := content.Head.Snapshot; snapshot.File != 0 {
		if err := r.applier.Run(ctx, &apply.Task{Restore: &snapshot}); err != nil {
			return err
		}
	}
	return r.dir.Begin(content)
}

// firstVoters also reports whether they include all of corosync's nodes.
func firstVoters(ctx context.Context, cfg *Config) (voters []ipc.NodeID, all bool, _ error) {
	client, err := cmap.Open(ctx, &cfg.IPC)
	if err != nil {
		return nil, false, err
	}
	defer client.Close()
	nodes, err := client.Nodes(ctx)
	switch {
	case err != nil:
		return nil, false, err
	case len(cfg.Voters) > 0:
		outside := func(n cmap.Node) bool { return !slices.Contains(cfg.Voters, n.ID) }
		return slices.Clone(cfg.Voters), len(nodes) > 0 && !slices.ContainsFunc(nodes, outside), nil
	case len(nodes) == 0:
		return nil, false, fmt.Errorf("%w: corosync has no node list, so the first start needs Config.Voters", ipc.ErrInvalid)
	}
	for _, n := range nodes {
		voters = append(voters, n.ID)
	}
	return voters, true, nil
}

func newRandom() *rand.Rand {
	var seed [32]byte
	cryptorand.Read(seed[:])
	return rand.New(rand.NewChaCha8(seed))
}
