// Package schedules tests whole clusters of lock spaces on one goroutine. The real state
// machines of packages view and lock run on a model of corosync, on virtual clocks that
// drift. An oracle knows when each holder really works.
package schedules
