package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-corosync/corosync/ipc"
)

// An Action is a fault, or the end of one.
type Action string

// The faults. Their lengths suit ipctest's token timeout of one second, with which
// five nodes take 6.5 s to evict one.
const (
	// Kill crashes a daemon. The Restart may come before the others notice.
	Kill Action = "kill"
	// Terminate shuts a daemon down in good order.
	Terminate Action = "terminate"
	// ShortStall freezes a daemon for less than the token timeout.
	ShortStall Action = "short stall"
	// LongStall freezes a daemon until the others have evicted it.
	LongStall Action = "long stall"
	// Partition splits the network in two or three. The Heal may come before
	// new memberships have formed.
	Partition Action = "partition"
	// OneWayLoss drops all that a node sends.
	OneWayLoss Action = "one-way loss"
	// LongPacketLoss drops a node's long packets, while the token goes on.
	LongPacketLoss Action = "long packet loss"
	// PowerOff ends all that runs on a node, and so any other fault that it has.
	PowerOff Action = "power off"
)

// These faults concern the programs of a [Host].
const (
	// Crash kills a member of a group, and Leave sends it SIGTERM. Another starts at once.
	Crash Action = "crash"
	Leave Action = "leave"
	// ShortFreeze freezes a member of a group for less than [ExcludeAfter].
	ShortFreeze Action = "short freeze"
	// LongFreeze freezes a member of a group for longer than [ExcludeAfter].
	LongFreeze Action = "long freeze"
	// ClientFreeze freezes a client of such a member.
	ClientFreeze Action = "client freeze"
	// NodeFreeze freezes a member together with its daemon.
	NodeFreeze Action = "node freeze"
)

// ExcludeAfter is the patience with a frozen member that the freezes' lengths suit.
const ExcludeAfter = 2 * time.Second

// DaemonFaults returns the faults that any workload can be given.
func DaemonFaults() []Action { return []Action{Kill, Terminate, ShortStall, LongStall, Partition} }

// The ends of faults.
const (
	Restart  Action = "restart"
	Continue Action = "continue"
	Heal     Action = "heal"
	Thaw     Action = "thaw"
	NodeThaw Action = "node thaw"
	PowerOn  Action = "power on"
)

// faultSpecs says how each fault ends, and how soon.
var faultSpecs = map[Action]struct {
	end               Action
	shortest, longest time.Duration
}{
	Kill:       {Restart, 0, 5 * time.Second},
	Terminate:  {Restart, 0, 2 * time.Second},
	ShortStall: {Continue, 50 * time.Millisecond, 900 * time.Millisecond},
	LongStall:  {Continue, 7500 * time.Millisecond, 9 * time.Second},
	Partition:  {Heal, time.Second, 8 * time.Second},

	OneWayLoss:     {Heal, time.Second, 15 * time.Second},
	LongPacketLoss: {Heal, time.Second, 25 * time.Second},

	Crash:        {Thaw, 0, 0},
	Leave:        {Thaw, 0, 0},
	ShortFreeze:  {Thaw, 50 * time.Millisecond, ExcludeAfter * 3 / 4},
	LongFreeze:   {Thaw, ExcludeAfter * 5 / 4, 5 * ExcludeAfter},
	NodeFreeze:   {NodeThaw, time.Second, 12 * time.Second},
	ClientFreeze: {Thaw, time.Second, 9 * time.Second},
	PowerOff:     {PowerOn, time.Second, 8 * time.Second},
}

// cutOff lists the faults after which the other nodes must go on without the victim.
var cutOff = []Action{Kill, Terminate, LongStall, Partition, OneWayLoss, PowerOff, NodeFreeze}

// IsFault tells a fault from the end of one.
func (a Action) IsFault() bool {
	_, ok := faultSpecs[a]
	return ok
}

// A Step is one thing to do to a cluster.
type Step struct {
	// At is when the step is due, from the start of the plan.
	At     time.Duration
	Action Action
	// Node is 0 for a fault of the network, and for Heal.
	Node ipc.NodeID
	// Sides holds every node of a Partition, or the one node whose packets are lost.
	Sides [][]ipc.NodeID
	// Single marks a fault that hits one node while there is no other, and its end.
	Single bool
	// AfterTakeover marks an end that is due when the other nodes serve again, and not at At.
	AfterTakeover bool
}

// victim returns the only node that may suffer from a fault, or 0 if any may. One node's loss
// of long packets holds up the messages of all.
func (s Step) victim() ipc.NodeID {
	switch {
	case !s.Single || s.Action == LongPacketLoss:
		return 0
	case s.Node == network:
		return s.Sides[0][0]
	}
	return s.Node
}

func (s Step) String() string {
	switch s.Action {
	case Partition, OneWayLoss, LongPacketLoss:
		return fmt.Sprintf("%s %v", s.Action, s.Sides)
	case Heal:
		return string(s.Action)
	default:
		return fmt.Sprintf("%s node %d", s.Action, s.Node)
	}
}

// Config says which faults to draw.
type Config struct {
	// Seed decides the plan. See [Seed].
	Seed uint64
	// Faults is how many there are, and Single how many of the first come one at a time.
	Faults, Single int
	// Kinds lists the faults to draw from. Each is drawn
	// once before any comes again, so that a short plan is varied too.
	Kinds []Action
	// MeanGap is the mean time from one fault's start to the next. Faults
	// overlap, but a node and the network have one at a time.
	MeanGap time.Duration
}

// network is the target of a fault that affects the network and no single node.
const network ipc.NodeID = 0

// Plan draws faults and their ends for the given nodes, in the order of time.
// The same arguments give the same plan.
func Plan(nodes []ipc.NodeID, cfg Config) ([]Step, error) {
	kinds := cfg.Kinds
	if i := slices.IndexFunc(kinds, func(a Action) bool { return !a.IsFault() }); i >= 0 {
		return nil, fmt.Errorf("faults: %q is not a fault", kinds[i])
	}
	if len(nodes) < 2 {
		return nil, fmt.Errorf("faults: want two nodes or more, not %d", len(nodes))
	}

	var (
		r       = rand.New(rand.NewPCG(cfg.Seed, 0))
		busy    = map[ipc.NodeID]time.Duration{} // until when
		now     time.Duration
		undrawn []Action
		steps   []Step
	)
	for i := range cfg.Faults {
		if len(undrawn) == 0 {
			undrawn = shuffled(r, kinds)
		}
		fault := Step{Action: undrawn[0], Node: network, Single: i < cfg.Single}
		if fault.Single { // The pause lets all members renew their leases.
			now += between(r, 1500*time.Millisecond, 2500*time.Millisecond)
		} else {
			now += between(r, 0, 2*cfg.MeanGap)
		}
		undrawn = undrawn[1:]
		switch fault.Action {
		case Partition:
			fault.Sides = split(r, nodes, fault.Single)
		case OneWayLoss, LongPacketLoss:
			fault.Sides = [][]ipc.NodeID{shuffled(r, nodes)[:1]}
		default: // a node without a fault, or else the one whose fault ends first
			fault.Node = slices.MinFunc(shuffled(r, nodes), func(a, b ipc.NodeID) int {
				return cmp.Compare(max(now, busy[a]), max(now, busy[b]))
			})
		}
		now = max(now, busy[fault.Node])
		fault.At = now

		spec := faultSpecs[fault.Action]
		busy[fault.Node] = now + between(r, spec.shortest, spec.longest)
		end := Step{At: busy[fault.Node], Action: spec.end, Node: fault.Node, Single: fault.Single}
		if fault.Single { // Every third one may end at any stage of the takeover.
			now, end.AfterTakeover = end.At, i%3 < 2 && slices.Contains(cutOff, fault.Action)
		}
		steps = append(steps, fault, end)
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	return steps, nil
}

// split cuts the nodes in two, and now and then cuts off one more. A single fault cuts off one.
func split(r *rand.Rand, nodes []ipc.NodeID, single bool) [][]ipc.NodeID {
	nodes = shuffled(r, nodes)
	cut := 1 + r.IntN(len(nodes)-1)
	if single {
		cut = 1
	}
	sides := [][]ipc.NodeID{nodes[:cut], nodes[cut:]}
	if cut > 1 && r.IntN(4) == 0 {
		sides = [][]ipc.NodeID{nodes[:1], nodes[1:cut], nodes[cut:]}
	}
	for _, side := range sides {
		slices.Sort(side)
	}
	return sides
}

func shuffled[T any](r *rand.Rand, s []T) []T {
	s = slices.Clone(s)
	r.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
	return s
}

func between(r *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(r.Float64()*float64(high-low))
}
