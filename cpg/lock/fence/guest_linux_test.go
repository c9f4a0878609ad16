//go:build watchdog

package fence

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

var guestDir = flag.String("guest", "", "the directory with the guest's kernel and initrd, which .ci/test-watchdog makes")

// guestWord is on the kernel's command line of a machine that may be reset.
const guestWord = "go_corosync_watchdog_guest"

func TestAWatchdogSparesAHolderThatStopsAndResetsOneThatDoesNot(t *testing.T) {
	for _, fate := range []string{"hangs", "dies"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			out := testenv.Run(t, exec.CommandContext(await.Within(t, 5*time.Minute), "qemu-system-x86_64", "-accel", "tcg", "-m", "512", "-nographic", "-no-reboot", "-nic", "none",
				"-kernel", *guestDir+"/kernel", "-initrd", *guestDir+"/initrd",
				"-append", "console=ttyS0 no_timer_check loglevel=3 "+guestWord+"="+fate))
			last := func(pattern string) float64 {
				all := regexp.MustCompile(pattern).FindAllStringSubmatch(out, -1)
				require.NotEmpty(t, all, "no line matches %s in:\n%s", pattern, out)
				seconds, err := strconv.ParseFloat(all[len(all)-1][1], 64)
				require.NoError(t, err)
				return seconds
			}
			deadline, limit := last(`spared; the next deadline is ([\d.]+)`), last(`the others would go on at ([\d.]+)`)
			offset := last(`the uptime is ([\d.]+)`) - last(`\[ *([\d.]+)\] the uptime is`) // The kernel's log has a clock of its own.
			reset := last(`\[ *([\d.]+)\] softdog: Initiating system reboot`) + offset
			t.Logf("the reset came %.2f s after the deadline, and %.2f s before the others would go on", reset-deadline, limit-reset)
			assert.Less(t, reset, limit)
		})
	}
}

// A notingGuard keeps its last deadline, which is StopTime after the end of the lease.
type notingGuard struct {
	lock.Guard
	deadline atomic.Int64
}

func (g *notingGuard) Arm(deadline time.Time) error {
	g.deadline.Store(int64(clock.Moment(deadline)))
	return g.Guard.Arm(deadline)
}

func TestInGuest(t *testing.T) {
	line, err := os.ReadFile("/proc/cmdline")
	require.NoError(t, err)
	if !strings.Contains(string(line), guestWord) {
		t.Fatal("this test resets its machine, so it runs only in the guest of make test-watchdog")
	}
	guard, err := Watchdog("/dev/watchdog")
	require.NoError(t, err)
	n := testcluster.Simulate(t, 1).Node(1)
	noted := &notingGuard{Guard: guard}
	s := join(t, n, lock.Config{Guard: noted, StopTime: stopTime})
	lose := func(stop func(deadline time.Duration)) {
		assert.ErrorIs(t, s.Do(await.Context(t), "x", lock.Exclusive, func(ctx context.Context, _ *lock.Held) error {
			require.NoError(t, n.Kill())
			<-ctx.Done()
			stop(time.Duration(noted.deadline.Load()))
			return nil
		}), lock.ErrLost)
	}
	lose(func(time.Duration) {})
	time.Sleep(s.Stats().Lease + stopTime + guard.Delay() + time.Second) // The watchdog would have fired by now.
	require.NoError(t, n.Restart())
	lose(func(deadline time.Duration) {
		fmt.Printf("spared; the next deadline is %.3f\n", deadline.Seconds())
		fmt.Printf("the others would go on at %.3f\n", (deadline + guard.Delay()).Seconds())
		if strings.Contains(string(line), "=dies") { // Its end counts as a ping, at the worst moment.
			time.Sleep(deadline - clock.Now())
			os.Exit(1)
		}
		time.Sleep(time.Hour)
	})
}
