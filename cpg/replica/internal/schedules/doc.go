// Package schedules has no code. Its tests run the real core, store and applier of
// several replicas on one goroutine, with a network, disks and a clock that a seed decides.
package schedules
