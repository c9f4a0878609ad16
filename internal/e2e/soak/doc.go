// Package soak runs senders, readers and quorum watchers on a cluster under
// random faults, and checks what they saw against the library's contracts.
//
// [Run] records a [History], and [Check] judges it. A short run is among the
// package's tests; "make soak" runs many.
package soak
