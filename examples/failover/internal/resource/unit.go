package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

// jobLimit bounds a unit's start and stop by default. It is a little more than systemd's own default.
const jobLimit = 100 * time.Second

// ownUnit runs failover serve.
const ownUnit = "failover.service"

// systemd is a connection to the system bus, which is made when it is needed.
type systemd struct {
	mu     sync.Mutex
	conn   *dbus.Conn
	cancel context.CancelFunc // It closes conn.
}

func (h *Host) connectSystemd(ctx context.Context) (*dbus.Conn, error) {
	s := &h.systemd
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil && s.conn.Connected() {
		return s.conn, nil
	}
	if s.cancel != nil {
		s.cancel()
	}
	life, cancel := context.WithCancel(h.life)
	defer context.AfterFunc(ctx, cancel)()
	conn, err := dbus.NewSystemConnectionContext(life)
	if s.conn, s.cancel = conn, cancel; err != nil {
		return nil, fmt.Errorf("systemd cannot be reached on the system bus: %w", err)
	}
	return conn, nil
}

// A unit is a unit of systemd.
type unit struct {
	g    *Group
	name string
}

// call runs f within the limit of an action.
func (u *unit) call(ctx context.Context, action string, advice time.Duration, f func(context.Context, *dbus.Conn) error) error {
	limit := u.g.limit(action, advice)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not finish within %v", limit))
	defer cancel()
	conn, err := u.g.host.connectSystemd(ctx)
	if err == nil {
		err = f(ctx, conn)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s has failed: %w", u.name, action, cmp.Or(context.Cause(ctx), err))
}

// A unitStatus has some of a unit's properties.
type unitStatus struct {
	load, file, active, sub string
	queued                  bool // It has a job.
	after                   []string
}

func (u *unit) status(ctx context.Context) (s unitStatus, err error) {
	release, err := u.g.awaitCheck(ctx) // The bus allows a connection only so many open calls.
	if err != nil {
		return s, err
	}
	defer release()
	err = u.call(ctx, "monitor", 0, func(ctx context.Context, conn *dbus.Conn) error {
		properties, err := conn.GetUnitPropertiesContext(ctx, u.name)
		text := func(name string) string { value, _ := properties[name].(string); return value }
		job, _ := properties["Job"].([]any)
		after, _ := properties["After"].([]string)
		s = unitStatus{text("LoadState"), text("UnitFileState"), text("ActiveState"), text("SubState"), len(job) > 0 && job[0] != uint32(0), after}
		return err
	})
	return s, err
}

func (s unitStatus) running() bool {
	return s.active == "active" || s.active == "reloading" || s.active == "refreshing"
}

func (u *unit) ready(ctx context.Context) error {
	switch s, err := u.status(ctx); {
	case err != nil:
		return err
	case s.load != "loaded":
		return fmt.Errorf("the unit %s cannot be loaded: it is %s", u.name, s.load)
	case strings.HasPrefix(s.file, "enabled"):
		return fmt.Errorf("the unit %s starts at boot, and would then run on several nodes; run: systemctl disable %[1]s", u.name)
	case slices.Contains(s.after, ownUnit):
		return fmt.Errorf("at a shutdown systemd would stop the unit %s out of turn; remove its After=%s", u.name, ownUnit)
	}
	return nil
}

func (u *unit) probe(ctx context.Context, known state) (state, error) {
	switch s, err := u.status(ctx); {
	case err != nil:
		return known, err
	case s.running():
		return running, nil
	case !s.queued && (s.active == "inactive" || s.active == "failed"):
		return stopped, nil
	}
	return active, nil
}

func (u *unit) monitor(ctx context.Context) error {
	s, err := u.status(ctx)
	if err == nil && !s.running() {
		return fmt.Errorf("the unit %s is %s (%s)", u.name, s.active, s.sub)
	}
	return err
}

func (u *unit) orderName() string {
	return "failover-order-" + strings.ReplaceAll(strings.TrimSuffix(u.name, ".service"), "@", ":") + ".service"
}

// order keeps systemd from stopping the unit at a shutdown before failover does. It starts
// an empty, transient unit that is ordered between the two, and outlives this process.
func (u *unit) order(ctx context.Context) error {
	return u.call(ctx, "start", 0, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, u.orderName(), "ignore-dependencies", []dbus.Property{
			dbus.PropDescription("Order between the stops of failover and its unit"), dbus.PropAfter(u.name), dbus.PropBefore(ownUnit),
			dbus.PropType("oneshot"), dbus.PropRemainAfterExit(true), dbus.PropExecStart([]string{"/bin/true"}, false),
			{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
		}, nil)
		if refusal := (godbus.Error{}); errors.As(err, &refusal) && refusal.Name == "org.freedesktop.systemd1.UnitExists" {
			return nil
		}
		return err
	})
}

func (u *unit) start(urgent context.Context) (state, error) {
	if err := u.order(urgent); err != nil {
		return stopped, err
	}
	return active, u.runJob(urgent, "start", (*dbus.Conn).StartUnitContext)
}

// stop also cancels a start that is under way, since its job replaces that.
func (u *unit) stop(context.Context) error {
	// At a shutdown the unit's stop waits for this one, which would wait for failover's. It
	// fails if there is no such unit, and any other cause shows in the unit's own stop.
	_ = u.call(context.Background(), "stop", 0, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, u.orderName(), "ignore-dependencies", nil)
		return err
	})
	return u.runJob(context.Background(), "stop", (*dbus.Conn).StopUnitContext)
}

func (u *unit) runJob(ctx context.Context, action string, enqueue func(*dbus.Conn, context.Context, string, string, chan<- string) (int, error)) error {
	return u.call(ctx, action, jobLimit, func(ctx context.Context, conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := enqueue(conn, ctx, u.name, "replace", done); err != nil {
			return err
		}
		for ctx.Err() == nil {
			select {
			case result := <-done:
				if result != "done" {
					return fmt.Errorf("the job's result is %q; see: journalctl -u %s", result, u.name)
				}
				return nil
			case <-ctx.Done():
			case <-time.After(250 * time.Millisecond):
				if !conn.Connected() {
					return errors.New("the connection to the system bus was lost")
				} else if action == "start" && u.g.host.expired() {
					return errNoLease
				}
			}
		}
		return ctx.Err()
	})
}
