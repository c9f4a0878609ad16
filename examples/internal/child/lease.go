package child

import (
	"encoding/json"
	"os"
	"sync/atomic"
	"time"
)

// A Lease has the supervisor kill a tree when Margin has passed since its end. Its times
// are those of [BootTime].
type Lease struct {
	// Renewals gives JSON objects whose field expiry_ms moves the end on.
	Renewals       *os.File
	Expiry, Margin time.Duration
}

// await returns when the tree must be killed.
func (l Lease) await() {
	var renewed atomic.Int64
	go func() { // It ends with the process.
		var line struct {
			ExpiryMS int64 `json:"expiry_ms"`
		}
		for lines := json.NewDecoder(l.Renewals); lines.Decode(&line) == nil; {
			renewed.Store(line.ExpiryMS)
		}
	}()
	for {
		left := max(l.Expiry, time.Duration(renewed.Load())*time.Millisecond) + l.Margin - BootTime()
		if left <= 0 {
			return
		}
		time.Sleep(min(left, 250*time.Millisecond)) // A sleep does not count a suspend.
	}
}
