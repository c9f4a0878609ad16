package view_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
)

// A recorder is a member that sends all the time, and keeps what it sees.
type recorder struct {
	view.Record
	group  *view.Group
	latest atomic.Pointer[view.View]
}

func (r *recorder) read(t *testing.T) {
	for e, err := range r.group.Events(context.Background()) {
		assert.NoError(t, err)
		r.Events = append(r.Events, e)
		switch e.Kind {
		case view.Exchange:
			assert.NoError(t, r.group.HandOver(e.View.ID, view.StateOf(r.group.Self(), e.View)))
		case view.Installed:
			r.latest.Store(e.View)
		case view.Ended:
			r.latest.Store(nil)
		}
	}
}

func (r *recorder) send(ctx context.Context, t *testing.T, counter *atomic.Int64) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		for v, n := r.latest.Load(), rand.IntN(8); v != nil && n > 0; n-- {
			message := fmt.Appendf(nil, "%08d", counter.Add(1))
			if rand.IntN(1000) == 0 {
				message = append(message, make([]byte, 150_000)...)
			}
			if err := r.group.SendIn(ctx, v.ID, message); err == nil {
				r.Accepted[view.Label(message)] = v.ID
			} else {
				assert.ErrorIs(t, err, ipc.ErrNotSent)
			}
		}
	}
}

func TestSoak(t *testing.T) {
	t.Parallel()
	faults.Soak{Nodes: []int{5}, Kinds: faults.DaemonFaults(), Short: faults.DaemonFaults(), Work: soak}.Run(t)
}

func soak(round *faults.Round) {
	var recorders []*recorder
	var counter atomic.Int64
	for _, m := range joinAll(round.T, round.Cluster) {
		r := &recorder{Record: view.Record{Accepted: map[string]view.ID{}}, group: m.Group}
		recorders = append(recorders, r)
		round.Go(func() { r.read(round.T) })
		round.Go(func() {
			r.send(round.Ctx, round.T, &counter)
			round.Fail(r.group.Close())
		})
	}
	round.Unsettled = func(time.Time, []ipc.NodeID) error {
		first := recorders[0].latest.Load()
		for _, r := range recorders {
			if v := r.latest.Load(); v == nil || !v.Quorate || len(v.Members) != len(recorders) || !assert.ObjectsAreEqual(first, v) {
				return errors.New("the members have not found together")
			}
		}
		return nil
	}
	round.Inject()
	round.Stop()
	var records []view.Record
	for _, r := range recorders {
		records = append(records, r.Record)
		for _, e := range r.Events {
			round.Count(e.Kind.String(), 1)
		}
	}
	assert.Positive(round.T, round.Count(view.Message.String(), 0))
	round.Fail(view.Check(records))
}
