// Package manager is a small resource manager, as an example of packages lock and replica
// together. The replicated state says where each service should run, a leader decides that,
// and an agent on each node runs its services. A lock for each service keeps it from running twice.
package manager

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/ipc"
)

// Services has the node of each service, which is 0 until the leader has chosen one.
type Services struct{ Nodes map[string]ipc.NodeID }

// A Command adds or removes a service, or with neither assigns it to a node.
type Command struct {
	Service     string
	Add, Remove bool
	Node        ipc.NodeID
}

// Apply is the function for [replica.OpenState]. It reports whether the service had existed.
func Apply(s *Services, c Command) bool {
	_, exists := s.Nodes[c.Service]
	switch {
	case c.Remove:
		delete(s.Nodes, c.Service)
	case c.Add != exists: // So a late assignment does not bring a removed service back.
		s.Nodes[c.Service] = c.Node
	}
	return exists
}

// A Manager is one node's part.
type Manager struct {
	Node  ipc.NodeID
	Locks *lock.Space
	State *replica.State[Services, Command, bool]
	// Serve runs a service, and must return within the locks' StopTime when ctx ends.
	Serve func(ctx context.Context, service string)
}

const pause = 200 * time.Millisecond

// Run returns when ctx or the replica has ended, and all services here have stopped.
func (m *Manager) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { m.underLock(ctx, "leader", m.lead) })

	stops := map[string]context.CancelFunc{}
	for _, err := range m.State.Changes(ctx) {
		nodes, unread := m.read(ctx)
		if err := errors.Join(err, unread); err != nil {
			return err
		}
		for service, stop := range stops {
			if nodes[service] != m.Node {
				stop()
				delete(stops, service)
			}
		}
		for service, node := range nodes {
			if node == m.Node && stops[service] == nil {
				wanted, stop := context.WithCancel(ctx)
				stops[service] = stop
				running.Go(func() { m.underLock(wanted, "service/"+service, func(ctx context.Context) { m.start(ctx, service) }) })
			}
		}
	}
	return nil
}

// underLock runs f under a lock, and again after it has returned or the lock was lost.
func (m *Manager) underLock(ctx context.Context, name string, f func(context.Context)) {
	for ; ctx.Err() == nil; sleep(ctx) {
		_ = m.Locks.Do(ctx, name, lock.Exclusive, func(ctx context.Context, _ *lock.Held) error { // The space logs a loss.
			f(ctx)
			return nil
		})
	}
}

// start looks again once it has the lock. The last holder may have let go because of a
// command that this replica has yet to apply, and Read waits for all such commands.
func (m *Manager) start(ctx context.Context, service string) {
	if nodes, err := m.read(ctx); err == nil && nodes[service] == m.Node && ctx.Err() == nil {
		m.Serve(ctx, service)
	}
}

// lead gives each service whose node has no member to the node that has the fewest.
func (m *Manager) lead(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx) {
		nodes, _ := m.read(ctx) // After an error there is nothing to assign.
		load := map[ipc.NodeID]int{m.Node: 0}
		for _, member := range m.Locks.Status().Members {
			load[member.Node] = 0
		}
		live := slices.Sorted(maps.Keys(load))
		for _, node := range nodes {
			load[node]++
		}
		for _, service := range slices.Sorted(maps.Keys(nodes)) {
			if !slices.Contains(live, nodes[service]) {
				node := slices.MinFunc(live, func(a, b ipc.NodeID) int { return load[a] - load[b] })
				load[node]++
				_, _ = m.State.Do(ctx, Command{Service: service, Node: node}) // The next round repeats it if need be.
			}
		}
	}
}

func (m *Manager) read(ctx context.Context) (nodes map[string]ipc.NodeID, err error) {
	err = m.State.Read(ctx, func(s *Services) { nodes = maps.Clone(s.Nodes) })
	return nodes, err
}

func sleep(ctx context.Context) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
