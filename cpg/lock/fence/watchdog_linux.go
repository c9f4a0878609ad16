package fence

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
)

const (
	pingEvery = 250 * time.Millisecond
	// maxShortest bounds the search for the shortest timeout of a device, in seconds.
	maxShortest = 120
)

// A watchdog has no deadline, but only a timeout in whole seconds. And if the process dies,
// the closing of the device counts as one more ping. So each ping sets the timeout to half of
// what is left until the deadline and the delay, and the pings stop at the deadline.
type watchdog struct {
	open     func() (device, error)
	shortest int // timeout that the device grants

	mu       sync.Mutex
	device   device // It is nil unless it is armed.
	deadline time.Duration
	longest  int // timeout that is worth asking for, or 0
	timer    *time.Timer
}

// A device is an open watchdog.
type device interface {
	// ping asks for a timeout, starts it, and returns what the driver has granted.
	ping(seconds int) (int, error)
	disarm() error
}

func newWatchdog(path string) (*watchdog, error) {
	if err := checkDriver(path); err != nil {
		return nil, err
	}
	w := &watchdog{open: func() (device, error) { return openDevice(path) }}
	return w, w.findShortest()
}

func (w *watchdog) findShortest() error {
	d, err := w.open()
	if err != nil {
		return err
	}
	for seconds := 1; seconds <= maxShortest; seconds++ {
		if w.shortest, err = d.ping(seconds); err == nil {
			break
		}
	}
	return errors.Join(err, d.disarm())
}

func (w *watchdog) Delay() time.Duration { return time.Duration(2*w.shortest+1) * time.Second }

func (w *watchdog) Arm(deadline time.Time) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deadline = clock.Moment(deadline)
	if w.device != nil {
		return w.ping()
	}
	if w.device, err = w.open(); err != nil {
		return err
	}
	w.deadline = max(w.deadline, clock.Now()+time.Millisecond) // The first ping replaces the driver's own timeout.
	return w.ping()
}

// ping also plans the next. The caller holds mu.
func (w *watchdog) ping() error {
	left := w.deadline - clock.Now()
	if w.timer != nil {
		w.timer.Stop()
	}
	if left <= 0 {
		return nil
	}
	w.timer = time.AfterFunc(min(pingEvery, left), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.device != nil {
			_ = w.ping() // The last timeout stands, and the next Arm reports the error.
		}
	})
	allowed := int((left + w.Delay()) / 2 / time.Second)
	seconds := allowed
	if w.longest != 0 {
		seconds = min(seconds, w.longest)
	}
	for {
		granted, err := w.device.ping(seconds)
		switch {
		case err == nil && granted <= allowed:
			return nil
		case seconds <= w.shortest:
			return errors.Join(fmt.Errorf("the watchdog grants no timeout of at most %d s", allowed), err)
		case err != nil:
			w.longest = seconds - 1
		}
		seconds-- // The driver has refused it, or has rounded it up.
	}
}

func (w *watchdog) Disarm() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	d := w.device
	if d == nil {
		return nil
	}
	if w.device = nil; w.timer != nil {
		w.timer.Stop()
	}
	return d.disarm()
}

// checkDriver asks sysfs, since opening a device that cannot be disarmed would reset the machine.
func checkDriver(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	const miscMajor, watchdogMinor = 10, 130
	major, minor := unix.Major(uint64(stat.Rdev)), unix.Minor(uint64(stat.Rdev)) //nolint:unconvert // It has 32 bits on mips.
	dir := fmt.Sprintf("/sys/dev/char/%d:%d", major, minor)
	if major == miscMajor && minor == watchdogMinor {
		dir = "/sys/class/watchdog/watchdog0"
	}
	read := func(file string) string {
		text, _ := os.ReadFile(file) // A file that is missing says nothing.
		return strings.TrimSpace(string(text))
	}
	switch nowayout := read(dir + "/nowayout"); {
	case stat.Mode&unix.S_IFMT != unix.S_IFCHR:
		return errors.New("it is not a device")
	case nowayout == "":
		return fmt.Errorf("there is no %s/nowayout, so it is no watchdog, or the kernel does not tell whether it can be disarmed", dir)
	case nowayout != "0":
		return errors.New("its driver has nowayout set, so it cannot be disarmed")
	case read(dir+"/state") == "active": // Opening and closing it would cancel a reset that other nodes count on.
		return errors.New("it is armed: another program has it, such as systemd, corosync or sbd, or one has died with it and the machine is about to be reset")
	case read(dir+"/identity") == "Software Watchdog" && read("/sys/module/softdog/parameters/soft_noboot") == "1":
		return errors.New("softdog has soft_noboot set, so it resets nothing")
	}
	return nil
}

// A descriptor is not an os.File, which the garbage collector could close.
type descriptor int

func openDevice(path string) (device, error) {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("another program has %s, such as systemd, corosync or sbd: %w", path, err)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	info, err := unix.IoctlGetWatchdogInfo(fd)
	if err == nil && info.Options&unix.WDIOF_MAGICCLOSE == 0 {
		err = errors.New("its driver has no magic close, so a crash would disarm it")
	}
	if err != nil {
		return nil, errors.Join(err, descriptor(fd).disarm())
	}
	return descriptor(fd), nil
}

func (d descriptor) ping(seconds int) (int, error) {
	if err := unix.IoctlSetPointerInt(int(d), unix.WDIOC_SETTIMEOUT, seconds); err != nil { // That pings too.
		return 0, err
	}
	granted, err := unix.IoctlGetUint32(int(d), unix.WDIOC_GETTIMEOUT)
	return int(granted), err
}

func (d descriptor) disarm() error {
	_, err := unix.Write(int(d), []byte("V"))
	return errors.Join(err, unix.Close(int(d)))
}
