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

// A unit is a unit of systemd, with its parts: those that start with it and are PartOf it. Debian's
// postgresql.service is nothing but its parts, and systemd calls it stopped before they are.
type unit struct {
	g    *Group
	name string
	ran  []string // the parts that were seen running since the start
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
	name, load, file, active, sub string
	queued                        bool // It has a job.
	after, parts                  []string
}

func (u *unit) status(ctx context.Context, name string) (s unitStatus, err error) {
	release, err := u.g.awaitCheck(ctx) // The bus allows a connection only so many open calls.
	if err != nil {
		return s, err
	}
	defer release()
	err = u.call(ctx, "monitor", 0, func(ctx context.Context, conn *dbus.Conn) error {
		properties, err := conn.GetUnitPropertiesContext(ctx, name)
		text := func(name string) string { value, _ := properties[name].(string); return value }
		job, _ := properties["Job"].([]any)
		list := func(name string) []string { value, _ := properties[name].([]string); return value }
		started := slices.Concat(list("Wants"), list("Requires"))
		parts := slices.DeleteFunc(list("ConsistsOf"), func(part string) bool { return !slices.Contains(started, part) })
		s = unitStatus{name, text("LoadState"), text("UnitFileState"), text("ActiveState"), text("SubState"), len(job) > 0 && job[0] != uint32(0), list("After"), parts}
		return err
	})
	return s, err
}

// statuses returns the status of the unit, and then that of each part.
func (u *unit) statuses(ctx context.Context) ([]unitStatus, error) {
	own, err := u.status(ctx, u.name)
	all := []unitStatus{own}
	for _, name := range own.parts {
		part, err := u.status(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, part)
	}
	return all, err
}

func (s unitStatus) needsStop() bool {
	return s.queued || s.active != "inactive" && s.active != "failed"
}

func (s unitStatus) running() bool {
	return s.active == "active" || s.active == "reloading" || s.active == "refreshing"
}

func (u *unit) ready(ctx context.Context) error {
	switch s, err := u.status(ctx, u.name); {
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
	switch all, err := u.statuses(ctx); {
	case err != nil:
		return known, err
	case u.whyDown(all) == nil && (len(all) == 1 || all[0].sub == "running" || slices.ContainsFunc(all[1:], unitStatus.running)):
		return running, nil
	case slices.ContainsFunc(all, unitStatus.needsStop):
		return active, nil
	}
	return stopped, nil
}

func (u *unit) monitor(ctx context.Context) error {
	all, err := u.statuses(ctx)
	if err != nil {
		return err
	}
	return u.whyDown(all)
}

// whyDown looks at the parts only if the unit has no process of its own.
func (u *unit) whyDown(all []unitStatus) error {
	if all[0].sub == "running" {
		all = all[:1]
	}
	for i, s := range all {
		switch ran := slices.Contains(u.ran, s.name); {
		case s.running() && !ran:
			u.ran = append(u.ran, s.name)
		case !s.running() && (i == 0 || ran || s.active == "failed" || s.sub == "auto-restart"):
			return fmt.Errorf("the unit %s is %s (%s)", s.name, s.active, s.sub)
		}
	}
	return nil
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
	u.ran = nil
	if err := u.runJob(urgent, "start", u.name, (*dbus.Conn).StartUnitContext); err != nil {
		return active, err
	}
	_ = u.monitor(urgent) // This notes the parts that run. The first check finds what is wrong.
	return active, nil
}

// stop also cancels a start that is under way, since its job replaces that.
func (u *unit) stop(context.Context) error {
	// At a shutdown the unit's stop waits for this one, which would wait for failover's. It
	// fails if there is no such unit, and any other cause shows in the unit's own stop.
	_ = u.call(context.Background(), "stop", 0, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, u.orderName(), "ignore-dependencies", nil)
		return err
	})
	if err := u.runJob(context.Background(), "stop", u.name, (*dbus.Conn).StopUnitContext); err != nil {
		return err
	}
	all, err := u.statuses(context.Background())
	for i := 1; i < len(all) && err == nil; i++ {
		if all[i].needsStop() {
			err = u.runJob(context.Background(), "stop", all[i].name, (*dbus.Conn).StopUnitContext)
		}
	}
	return err
}

func (u *unit) runJob(ctx context.Context, action, name string, enqueue func(*dbus.Conn, context.Context, string, string, chan<- string) (int, error)) error {
	return u.call(ctx, action, jobLimit, func(ctx context.Context, conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := enqueue(conn, ctx, name, "replace", done); err != nil {
			return err
		}
		for ctx.Err() == nil {
			select {
			case result := <-done:
				if result != "done" {
					return fmt.Errorf("the job's result is %q; see: journalctl -u %s", result, name)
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
