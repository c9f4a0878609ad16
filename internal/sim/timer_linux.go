package sim

import "time"

// startTimer calls f under the lock after a while, unless stopTimer comes first.
// The slot holds the timer until then, and must be empty.
func (c *Cluster) startTimer(slot **time.Timer, after time.Duration, f func()) {
	var t *time.Timer
	c.running.Add(1)
	t = time.AfterFunc(after, func() {
		defer c.running.Done()
		c.mu.Lock()
		defer c.mu.Unlock()
		if *slot == t {
			*slot = nil
			f()
		}
	})
	*slot = t
}

func (c *Cluster) stopTimer(slot **time.Timer) {
	if *slot != nil && (*slot).Stop() {
		c.running.Done()
	}
	*slot = nil
}
