// Package locksoak is the workload that the soaks of package lock and of lockd share.
// Processes take locks, and report that on one clock. Their history must be linearizable,
// and a fault of one node must cost the others neither their locks nor their power.
package locksoak
