package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A sample is one measurement. Times are in seconds.
type sample struct {
	count, seconds, cpu float64
	median, p99         float64 // of a single operation, where that is timed
	daemonCPU           float64
}

func (s sample) rate() float64 { return s.count / s.seconds }

// measure times f, which returns how many operations it has completed, and the
// times of some or all of them.
func measure(f func() (int, []float64, error)) (sample, error) {
	runtime.GC() // What the setup has allocated would otherwise be collected at the expense of f.
	cpu, start := ownCPU(), time.Now()
	count, times, err := f()
	s := sample{count: float64(count), seconds: time.Since(start).Seconds(), cpu: ownCPU() - cpu}
	s.median, s.p99 = quantile(times, 0.5), quantile(times, 0.99)
	return s, err
}

// repeat times op back to back, for the length of one measurement and at least
// five times.
func repeat(op func() error) (sample, error) {
	times := make([]float64, 0, 1<<20)
	return measure(func() (int, []float64, error) {
		start := time.Now()
		for last := time.Duration(0); last < *duration || len(times) < 5; {
			if err := op(); err != nil {
				return 0, nil, err
			}
			now := time.Since(start)
			times, last = append(times, (now-last).Seconds()), now
		}
		return len(times), times, nil
	})
}

func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

func ownCPU() float64 {
	var u unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &u) // which cannot fail
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()).Seconds()
}

// span formats seconds with three significant digits.
func span(seconds float64) string {
	switch {
	case seconds < 999.5e-6:
		return fmt.Sprintf("%.3g µs", seconds*1e6)
	case seconds < 999.5e-3:
		return fmt.Sprintf("%.3g ms", seconds*1e3)
	}
	return fmt.Sprintf("%.3g s", seconds)
}

func perSecond(rate float64) string {
	if rate >= 1e6 {
		return fmt.Sprintf("%.2f M/s", rate/1e6)
	}
	return fmt.Sprintf("%.3g k/s", rate/1e3)
}
