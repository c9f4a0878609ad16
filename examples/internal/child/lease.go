package child

import (
	"encoding/json"
	"math"
	"os"
	"sync/atomic"
	"time"
)

// A Lease has the supervisor kill a tree when Margin has passed since its end, even if the
// supervisor has been stopped by a signal. Its times are those of [BootTime].
type Lease struct {
	// Renewals gives JSON objects whose field expiry_ms moves the end on.
	Renewals       *os.File
	Expiry, Margin time.Duration
	// Shared, if not nil, holds the end, in place of Renewals and Expiry. A supervisor reads
	// it when the end that it knows has come, so a renewal costs the same for any number.
	Shared *SharedTime
}

// Never is the end of a shared lease that has none for now.
const Never time.Duration = math.MaxInt64

// neverCheck is how often a supervisor looks whether such a lease has an end again.
const neverCheck = 400 * time.Millisecond

// A SharedTime is a time in memory that several processes have mapped.
type SharedTime struct {
	// File is for [OpenSharedTime] in another process. The time can be used after it is closed.
	File  *os.File
	value *atomic.Int64
}

// Load returns the time.
func (s *SharedTime) Load() time.Duration { return time.Duration(s.value.Load()) }

// Store sets the time.
func (s *SharedTime) Store(t time.Duration) { s.value.Store(int64(t)) }

func (l *Lease) file() *os.File {
	if l.Shared != nil {
		return l.Shared.File
	}
	return l.Renewals
}

// watchLease returns a channel that is closed when the tree must be killed, or nil if the job
// has no lease. Its goroutines end with the process.
func (j job) watchLease(file *os.File) (<-chan struct{}, error) {
	end := &SharedTime{value: new(atomic.Int64)}
	var err error
	switch {
	case j.SharedLease:
		if end, err = OpenSharedTime(file); err != nil {
			return nil, err
		}
	case j.Expiry == 0:
		return nil, nil
	default:
		end.Store(j.Expiry)
		go func() {
			var line struct {
				ExpiryMS int64 `json:"expiry_ms"`
			}
			for lines := json.NewDecoder(file); lines.Decode(&line) == nil; {
				end.Store(max(j.Expiry, time.Duration(line.ExpiryMS)*time.Millisecond))
			}
		}()
	}
	alarm, err := NewAlarm(100 * time.Millisecond)
	if err != nil {
		return nil, err
	}
	expired := make(chan struct{})
	go func() {
		for ; ; <-alarm.C {
			switch now, expiry := BootTime(), end.Load(); {
			case expiry == Never:
				alarm.Set(now + neverCheck)
			case now < expiry: // A supervisor that was stopped then has the margin to read its renewals.
				alarm.Set(expiry)
			case now < expiry+j.Margin:
				alarm.Set(expiry + j.Margin)
			default:
				close(expired)
				return
			}
		}
	}()
	return expired, nil
}

// An Alarm is a timer of the kernel that sends SIGCONT, so it also wakes a process that has
// been stopped. It lasts as long as the process.
type Alarm struct {
	// C receives each SIGCONT, whoever has sent it.
	C      chan os.Signal
	id     int32
	period time.Duration
}
