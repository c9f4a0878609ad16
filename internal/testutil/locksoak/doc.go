// Package locksoak runs programs that take locks on a real cluster, under seeded
// faults and with fences that power nodes off. It then checks that their history
// is linearizable. The soaks of package lock and of lockd share it.
//
// The programs take no notice of a lost lock, so that only the fence keeps them from
// overlapping with the next holder.
package locksoak
