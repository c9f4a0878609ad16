package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

func TestSoak(t *testing.T) {
	t.Parallel()
	soakOf(testenv.Self(t), 3, 5).Run(t)
}

// soakOf has the program as its members. Its rounds are short, since porcupine's memory
// grows with the square of a history's length.
func soakOf(program string, nodes ...int) faults.Soak {
	return faults.Soak{
		Nodes: nodes, RoundFaults: 12,
		Kinds: append(faults.DaemonFaults(), faults.ShortFreeze, faults.LongFreeze, faults.PowerOff),
		Short: []faults.Action{faults.LongFreeze, faults.Kill, faults.Partition},
		Work:  func(r *faults.Round) { (&soak{Round: r, program: program}).run() },
	}
}

// A soak is a round with a member on each node.
type soak struct {
	*faults.Round
	program string
	hosts   []*host

	mu      sync.Mutex
	reports []report
}

type host struct {
	faults.Host
	wipe  atomic.Bool                     // The next member gets a new directory.
	voter atomic.Pointer[context.Context] // the life of the last member that had its vote
}

func (h *host) votes() bool {
	life := h.voter.Load()
	return life != nil && (*life).Err() == nil
}

func (s *soak) run() {
	for _, node := range s.Nodes {
		h, dir := &host{Host: faults.Host{Node: node}}, filepath.Join(s.Dir, node.Name())
		h.Prepare = func(ctx context.Context) (_ []*exec.Cmd, err error) {
			if h.wipe.Swap(false) {
				err = os.RemoveAll(dir)
			}
			return []*exec.Cmd{testenv.Isolate(node.Command(ctx, s.program, dir), asMember+"=1", "GORACE=halt_on_error=1")}, err
		}
		h.Read = func(ctx context.Context, output io.Reader) { s.read(ctx, h, output) }
		s.hosts = append(s.hosts, h)
		s.Supervise(&h.Host)
	}
	s.Unsettled = s.unsettled
	s.Go(s.repeatProposals)
	s.Inject(s.harm)

	s.killMembers()
	for _, action := range []faults.Action{faults.PowerOff, faults.PowerOn} {
		for _, node := range s.Nodes {
			s.Do(faults.Step{Action: action, Node: node.ID()})
		}
	}
	s.Settle()
	for _, h := range s.hosts {
		h.Do(faults.Leave)
	}
	s.Until(func() error {
		if s.Count(theFinal, 0) < len(s.hosts) {
			return errors.New("a member has not reported its list")
		}
		return nil
	})
	if s.Ctx.Err() == nil {
		s.Stop()
		require.Positive(s.T, s.Count(read, 0))
		s.Fail(checkHistory(s.reports))
	}
}

func (s *soak) read(life context.Context, h *host, output io.Reader) {
	for lines := json.NewDecoder(output); ; {
		var r report
		if lines.Decode(&r) != nil {
			return
		}
		if s.Count(r.Kind, 1); r.Kind == isVoter {
			h.voter.Store(&life)
		}
		s.mu.Lock()
		s.reports = append(s.reports, r)
		s.mu.Unlock()
	}
}

func (s *soak) unsettled(start time.Time, _ []ipc.NodeID) error {
	if slices.ContainsFunc(s.hosts, func(h *host) bool { return !h.votes() }) {
		return errors.New("a member has no vote")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	since, commands := faults.Now()-int64(time.Since(start)), 0
	for _, r := range s.reports {
		if r.Kind == applied && r.Call > since {
			commands++
		}
	}
	if commands <= 10 {
		return errors.New("commands are not applied")
	}
	return nil
}

// harm kills members and wipes their directories, beside the faults of the plan. As the
// manual says, a directory is wiped only when the last new one has its vote.
func (s *soak) harm(ctx context.Context) {
	var wiped *host
	for random := rand.New(rand.NewPCG(s.Seed, 1)); ctx.Err() == nil; faults.Pause(ctx, time.Duration(random.Int64N(int64(5*time.Second)))) {
		switch h := s.hosts[random.IntN(len(s.hosts))]; {
		case wiped == nil || wiped.votes() && random.IntN(2) == 0:
			wiped = h
			h.wipe.Store(true)
			h.Do(faults.Crash)
			s.Count("wipes", 1)
		case random.IntN(3) == 0:
			s.killMembers()
		default:
			h.Do(faults.Crash)
			s.Count("kills of one member", 1)
		}
	}
}

func (s *soak) killMembers() {
	for _, h := range s.hosts {
		h.Do(faults.Crash)
	}
	s.Count("kills of all members", 1)
}

// repeatProposals sends old commands to the group again. Members do that too, but
// hardly ever with a snapshot between the two tries.
func (s *soak) repeatProposals() {
	var old [][]byte
	for node := s.Cluster.Node(1); faults.Pause(s.Ctx, 10*time.Millisecond); {
		powered, cancel := context.WithCancel(s.Ctx)
		context.AfterFunc(node.Context(), cancel)
		if g, err := cpg.Join(powered, "replica/soak", &cpg.Config{IPC: *node.IPC()}); err == nil {
			for e, err := range g.Events(powered) {
				if err != nil || e.From == g.Self() {
					continue
				}
				if frame := proposalIn(e.Data); frame != nil {
					if old = append(old, frame); len(old)%10 == 0 && g.Send(powered, old[rand.IntN(len(old))]) == nil {
						s.Count("repeated proposals", 1)
					}
				}
			}
			_ = g.Close()
		}
		cancel()
	}
}

// proposalIn returns a frame that has only a frame's proposal, or nil if that has none.
func proposalIn(frame []byte) []byte {
	d := &varint.Decoder{Rest: frame}
	header, _ := format.ReadHeader(d)
	for header.From = (format.Session{Replica: 1}); len(d.Rest) > 0; {
		r, m := format.ReadRecord(d), new(pb.Message)
		body := &varint.Decoder{Rest: r.Body}
		if format.ReadPosition(body); r.Kind == format.KindRaft && proto.Unmarshal(body.Rest, m) == nil && m.GetType() == pb.MsgProp {
			return r.Append(header.Append(nil))
		}
	}
	return nil
}
