// Package soak runs senders, readers and quorum watchers on a cluster under
// random faults, and checks what they saw against the library's contracts.
//
// [Run] records a [History], and [Check] judges it.
package soak
