package cmap

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/version"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A StatsClient reads the statistics map, whose keys begin with "stats.". It
// behaves as a [Client] does.
type StatsClient struct {
	m mapClient
}

// OpenStats waits for the daemon, and connects to its statistics map. The
// context bounds only that. The configuration may be nil. It needs corosync 3.0.
func OpenStats(ctx context.Context, cfg *ipc.Config) (*StatsClient, error) {
	m, err := openMap(ctx, cfg, new(statsWarning))
	if err != nil {
		return nil, err
	}
	return &StatsClient{m}, nil
}

func selectStats(ctx context.Context, l *redial.Link, warning *statsWarning) error {
	const request, size, mapAt, statsMap, reply = 9, 24, 16, 1, 10
	switch old, err := version.Is24(ctx, l); {
	case err != nil:
		return err
	case old:
		return version.Needs("the statistics map", "3.0")
	}
	// This key came with 3.1.6, and is the first sign that the crash was mended.
	mended, err := version.HasKey(ctx, l, "runtime.config.totem.cancel_token_hold_on_retransmit")
	if err != nil {
		return err
	}
	warning.due.Store(!mended)
	m := wire.NewMessage(request, size)
	m.PutI32(mapAt, statsMap)
	return l.Ask(ctx, m, reply, nil)
}

// Close is as [Client.Close].
func (s *StatsClient) Close() error { return cmp.Or(s, new(StatsClient)).m.close() }

// Get is as [Client.Get].
func (s *StatsClient) Get(ctx context.Context, key string) (Value, error) { return s.m.get(ctx, key) }

// Keys is as [Client.Keys], but leaves out the keys of connections unless the prefix names
// them, as "stats.ipcs.service" does.
//
// Listing those can crash corosync. Any release can crash if a program keeps connecting and
// disconnecting meanwhile, and those up to 3.1.3 if a second client lists them too. The
// handles of one process take turns to avoid both, but other processes are out of their
// reach. Listing them on a daemon that may be 3.1.3 or older logs a warning.
func (s *StatsClient) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return s.m.keys(ctx, prefix)
}

// Entries is [StatsClient.Keys] with the values.
func (s *StatsClient) Entries(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	return s.m.entries(ctx, prefix)
}

// Counters names a part of the statistics that can be cleared.
type Counters string

// The parts that [StatsClient.Clear] takes.
const (
	CountersAll       Counters = "all"
	CountersKnet      Counters = "knet"      // stats.knet.
	CountersIPC       Counters = "ipc"       // stats.ipcs.
	CountersTotem     Counters = "totem"     // stats.srp. and stats.pg.
	CountersSchedMiss Counters = "schedmiss" // stats.schedmiss.
)

// Clear resets counters. For a part that the daemon does not know, the error
// wraps [errors.ErrUnsupported].
func (s *StatsClient) Clear(ctx context.Context, which Counters) error {
	return s.m.set(ctx, clearPrefix+string(which), ValueOf(uint32(1)))
}

// A SchedMiss is a time when the daemon was not scheduled for most of a token
// timeout or longer, so that the other nodes may have taken it for dead.
type SchedMiss struct {
	// At is when the daemon ran again.
	At time.Time
	// Delay is for how long it had not.
	Delay time.Duration
}

// SchedMisses returns the last ten misses at most, the latest first. Corosync
// records them from 3.0.4 on.
func (s *StatsClient) SchedMisses(ctx context.Context) ([]SchedMiss, error) {
	const prefix = "stats.schedmiss."
	var values map[string]Value
	err := s.m.doListing(ctx, about("list", prefix), nil, func(w *walker) (err error) {
		values, err = w.stableValues(ctx, prefix)
		return err
	})
	var misses []SchedMiss
	for i := 0; ; i++ {
		at, ok := values[fmt.Sprintf("%s%d.timestamp", prefix, i)]
		if !ok {
			return misses, err
		}
		delay := orZero[float32](values[fmt.Sprintf("%s%d.delay", prefix, i)])
		misses = append(misses, SchedMiss{
			At:    time.UnixMilli(int64(orZero[uint64](at))),
			Delay: time.Duration(float64(delay) * float64(time.Millisecond)),
		})
	}
}
